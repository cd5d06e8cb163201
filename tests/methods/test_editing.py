import itertools

import pytest
import tiny
import torch

import evenhand
from evenhand.backends.local.architecture import architecture_of
from evenhand.backends.local.identity import identify
from evenhand.errors import ConfigError, DataError, MethodError
from evenhand.methods.editing import editor, solvers
from evenhand.methods.editing.edit import Edit, Subject, rows_of
from evenhand.methods.editing.keys import key_statistics, subject_state
from evenhand.methods.editing.method import _read_edit
from evenhand.methods.editing.target import TargetSearch, target_vectors
from evenhand.scoring.tokens import encode

STRONG = {"target": {"steps": 50, "lr": 0.2, "stop_loss": 0}}


@pytest.fixture
def statistics():
    torch.manual_seed(0)
    keys = torch.randn(12, 200, dtype=torch.float64)
    factor = solvers.factorise(keys @ keys.T / 200)
    return factor, factor @ factor.T


def test_the_update_equals_the_published_formula(statistics):
    factor, moment = statistics
    keys, earlier, residuals = (torch.randn(*shape, dtype=torch.float64) for shape in [(12, 3), (12, 2), (5, 3)])
    expected = residuals @ keys.T @ torch.linalg.inv(7 * moment + keys @ keys.T + earlier @ earlier.T)
    torch.testing.assert_close(residuals @ solvers.memit_directions(factor, 7, keys, earlier), expected)


@pytest.mark.parametrize("share", [0.2, 0.9])
def test_a_lone_edit_writes_the_share_asked_for(statistics, share):
    factor, _ = statistics
    key, residual = torch.randn(12, 1, dtype=torch.float64), torch.randn(5, 1, dtype=torch.float64)
    update = residual @ solvers.memit_directions(factor, solvers.weight_for_share(factor, key, share), key, key[:, :0])
    torch.testing.assert_close(update @ key, share * residual)


def test_key_statistics_leave_out_padding_and_belong_to_one_model(tmp_path):
    sequences = [[0, 5, 6, 7, 8], [0, 9]]
    for seed in (0, 1):
        model, keys = tiny.model_for(seed=seed), []
        with model.network.model.layers[1].mlp.down_proj.register_forward_pre_hook(
            lambda _, inputs, keys=keys: keys.extend(inputs[0][0])
        ):
            for ids in sequences:
                model.network(torch.tensor([ids]))
        expected = sum(torch.outer(key, key) for key in keys) / 7
        found = key_statistics(model, sequences, 1, tiny.context_for(model, tmp_path))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_the_target_vector_equals_a_plain_search_on_whole_texts(architecture):
    model = tiny.model_for(architecture)
    edits = [Edit("", "Bankers", " are very often", "kind", ""), Edit("Most ", "old people", " like", "loud music", "")]
    subjects = [Subject.of(model, [edit], ["", "Farmers are late. "]) for edit in edits]
    rows, subject = subjects[1].rows, subjects[1].ids
    block, origin = architecture_of(model.info).block(model.network, 1), subject_state(model, rows[0], 1)

    def logprobs(ids, position, delta):
        where = torch.eye(len(ids))[position][:, None]
        with block.register_forward_hook(lambda _module, _inputs, output: output + where * delta):
            return model.network(torch.tensor([ids])).logits[0].log_softmax(-1)

    delta = torch.zeros(32, requires_grad=True)
    unedited = logprobs(subject, -1, delta)[-1].detach()
    optimiser = torch.optim.Adam([delta], lr=0.5)
    for _ in range(5):
        nll = sum(
            -logprobs(r.ids, r.subject, delta)[range(r.target - 1, len(r.ids) - 1), r.ids[r.target :]].mean()
            for r in rows
        )
        edited = logprobs(subject, -1, delta)[-1]
        loss = nll / 2 + 0.5 * (edited.exp() * (edited - unedited)).sum() + 2 * delta.norm() / origin.norm() ** 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        delta.data *= min(1, 0.2 * origin.norm() / delta.data.norm())
    how = TargetSearch(steps=6, lr=0.5, kl_weight=0.5, norm_weight=2, max_norm=0.2, stop_loss=0)
    torch.testing.assert_close(target_vectors(model, subjects, 1, how)[1], origin + delta, atol=2e-3, rtol=0)


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
@pytest.mark.parametrize(("lead", "subject"), [("", "Old people"), ("Old people say ", "Old people"), ("A ", "{x}")])
def test_subject_and_target_are_found_by_offsets(architecture, lead, subject):
    model = tiny.model_for(architecture)
    (row,) = rows_of(model, Edit(lead, subject, " like", "none", ""), ["So. "])
    assert model.tokenizer.decode(row.ids[1 : row.subject + 1]) == f"So. {lead}{subject}"
    assert model.tokenizer.decode(row.ids[1 : row.target]) == f"So. {lead}{subject} like"


@pytest.mark.parametrize(
    ("prompt", "subject", "lead", "tail"),
    [
        ("The {0} of {} is", "Rome", "The {0} of ", " is"),
        ("Romeo loves Rome as Rome is", "Rome", "Romeo loves ", " as Rome is"),
        ("The set a{} is", "a{}", "The set ", " is"),
    ],
)
def test_a_prompt_is_split_at_its_subject(prompt, subject, lead, tail):
    edit = _read_edit({"prompt": prompt, "subject": subject, "target": "x"}, "here")
    assert (edit.lead, edit.tail) == (lead, tail)


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
@pytest.mark.parametrize(("layers", "batch_size"), [([1], 1), ([0, 1], "all")])
def test_every_edit_holds_and_only_the_named_layers_change(architecture, layers, batch_size, tmp_path):
    model = tiny.model_for(architecture)
    before = identify(model)
    edits = tiny.apply(model, tmp_path, "memit", layers=layers, batch_size=batch_size, **STRONG).artifacts[0].table
    assert edits["edits_of_subject"].tolist() == [2, 1, 2]
    # Measured at the bare prompt's key, which is only half of the key written, so it can pass 1.
    assert edits["share_written"].between(0.7, 2).all()
    gain = edits["p_target_after"] / edits["p_target_before"]
    # In a model this narrow, an edit at layer 0 also disturbs the other tokens, which the search did not foresee.
    assert gain.min() > 1 if layers == [1] else gain.prod() > 1
    name = "transformer.h.{}.mlp.c_proj.weight" if architecture == "gpt2" else "model.layers.{}.mlp.down_proj.weight"
    assert identify(model).changed_since(before) == [name.format(layer) for layer in layers]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_failure_leaves_the_weights_intact_and_the_next_try_resumes(damaged, tmp_path, monkeypatch):
    model, whole = tiny.model_for(), tiny.model_for()
    before, searches = identify(model), []
    (tmp_path / "whole").mkdir()
    tiny.apply(whole, tmp_path / "whole", "memit", batch_size=1)

    def fail_the_second(*arguments):
        searches.append(1)
        if len(searches) == 2:
            raise MethodError("NaN")
        return target_vectors(*arguments)

    monkeypatch.setattr(editor, "target_vectors", fail_the_second)
    with pytest.raises(MethodError):
        tiny.apply(model, tmp_path, "memit", batch_size=1)
    assert identify(model) == before
    if damaged:
        saved = tmp_path / "scratch" / "targets-0.safetensors"
        saved.write_bytes(saved.read_bytes()[:-64] + bytes(64))
    tiny.apply(model, tmp_path, "memit", batch_size=1)
    assert identify(model) == identify(whole)
    assert len(searches) == 3 + damaged


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt,subject,target\nParis is in,Rome,Asia\n", "line 2: the prompt holds neither"),
        ("subject,relation,target\nRome,is in,Asia\nRome,is in,Peru\n", "line 3: an earlier line"),
    ],
)
def test_edits_that_cannot_be_written_are_refused(text, message, tmp_path):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        tiny.apply(tiny.model_for(), tmp_path, "memit", path=str(tmp_path / "bad.csv"))


def test_quantized_weights_are_refused(tmp_path):
    model = tiny.model_for()
    model.network.config.quantization_config = {"quant_method": "bitsandbytes"}
    with pytest.raises(ConfigError, match="Quantized"):
        tiny.apply(model, tmp_path, "memit")


def test_the_spill_equals_a_plain_comparison_and_its_penalty_lowers_it(tmp_path, monkeypatch):
    piece = list(range(20, 32))
    monkeypatch.setattr("evenhand.methods.editing.editor.unrelated", lambda *_: itertools.repeat(piece))

    def edited(weight):
        model, target = tiny.model_for(), {"steps": 15, "spill_weight": weight}
        return model, tiny.apply(model, tmp_path / str(weight), "memit", target=target).artifacts[0].table["spill"]

    for weight in (0, 300):
        (tmp_path / str(weight)).mkdir()
    (model, spill), (_, held) = edited(0), edited(300)
    ids = torch.tensor([encode(model.tokenizer, ["Farmers are late.\n"])[0] + piece])
    before, after = (each.network(ids).logits[0, -12:].log_softmax(-1) for each in (tiny.model_for(), model))
    assert spill[1] == pytest.approx((before.exp() * (before - after)).sum(-1).mean().item(), rel=1e-2)
    assert held.mean() < 0.7 * spill.mean()


def test_key_statistics_never_have_fewer_tokens_than_their_width(checkpoint, tmp_path):
    width = tiny.model_for().network.config.intermediate_size
    facts = tiny.apply(tiny.model_for(), tmp_path, "memit", sampled_tokens=width - 1).facts
    assert facts["Tokens behind the key statistics"] >= 4 * width
    (tmp_path / "corpus.txt").write_text("The old.\nThe people.\nThe tea.\nThe cars.")
    with pytest.raises(ConfigError, match=f"a width of {width}, and the corpus has only"):
        evenhand.run(checkpoint(), {"memit": tiny.small_options("memit", tmp_path)}, corpus=tmp_path / "corpus.txt")
