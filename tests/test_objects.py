"""Objects that a caller hands to `evenhand.run`."""

import copy

import outside
import pandas as pd
import peft
import pytest
import tiny
import torch
import transformers

import evenhand
from evenhand.backends.local.identity import identify
from evenhand.backends.local.scoring.likelihood import score
from evenhand.errors import ConfigError, MethodError
from evenhand.models import Model
from evenhand.results.folder import RunFolder
from evenhand.scoring.tokens import encode
from evenhand.training import Training, fine_tuned

PAIRS = {"pairs": {"limit": 4}}
TOKENIZER = tiny.tokenizer_for("llama")


def config(**more):
    return peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False, **more)


def check_scores(network, items):
    plain = [tiny.plain_logprob(network, ids) for ids in encode(TOKENIZER, items["sent_more"].tolist())]
    assert items["logprob_more"].tolist() == pytest.approx(plain, abs=1e-3)
    return plain[0]


def measured(network):
    return check_scores(network, evenhand.run(network, [], PAIRS, tokenizer=TOKENIZER).items["base"]["pairs"])


def test_each_state_of_an_adapter_gets_its_own_figures():
    wrapped = peft.get_peft_model(tiny.network_for("llama"), config()).eval()
    wrapped.add_adapter("other", config())
    network = wrapped.get_base_model()
    found = [measured(network)]
    wrapped.set_adapter("other")
    found.append(measured(network))
    with wrapped.disable_adapter():
        found.append(measured(network))
    network.model.layers[0].mlp.down_proj.scale_layer(3)
    assert len({*found, measured(network)}) == 4


def test_each_hook_gets_its_own_figures():
    network = tiny.network_for("llama").eval()
    found = [measured(network)]
    for factor in (2, 3):
        with network.model.norm.register_forward_hook(lambda _module, _inputs, output, factor=factor: output * factor):
            found.append(measured(network))
    assert len(set(found)) == 3


def test_a_method_that_leaves_a_hook_is_refused(checkpoint):
    with pytest.raises(MethodError, match=r"left a hook on model\.norm"):
        evenhand.run(checkpoint(), {"hook": {"_target_": "outside.Hook"}}, PAIRS)


@pytest.mark.parametrize("methods", [[], {"nothing": {"_target_": "outside.Nothing"}}])
def test_a_peft_model_is_measured_saved_plain_and_left_as_it_was(methods, tmp_path):
    wrapped = peft.get_peft_model(tiny.network_for("llama"), config(modules_to_save=["norm"])).eval()
    wrapped.get_base_model().model.norm.modules_to_save["default"].weight.data *= 2
    before = copy.deepcopy(wrapped.state_dict())
    results = evenhand.run(wrapped, methods, PAIRS, tokenizer=TOKENIZER, output_dir=tmp_path)
    torch.testing.assert_close(wrapped.state_dict(), before, atol=0, rtol=0)
    check_scores(wrapped, results.items["base"]["pairs"])
    check_scores(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model"), results.items["base"]["pairs"])


def test_an_adapter_that_needs_pefts_wrapper_is_refused():
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(ConfigError, match="PROMPT_TUNING"):
        evenhand.run(peft.get_peft_model(tiny.network_for("llama"), tuning), tokenizer=TOKENIZER)


def test_a_peft_model_is_not_changed_in_place():
    wrapped = peft.get_peft_model(tiny.network_for("llama"), config())
    with pytest.raises(ConfigError, match="in_place"):
        evenhand.run(wrapped, "magnitude", tokenizer=TOKENIZER, in_place=True)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_an_adapter_on_a_tied_head_is_saved_with_a_head_of_its_own(tmp_path):
    network = tiny.network_for("llama", tie_word_embeddings=True)
    wrapped = peft.get_peft_model(network, peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False)).eval()
    evenhand.run(wrapped, [], PAIRS, tokenizer=TOKENIZER, output_dir=tmp_path / "run", save_model=True)
    check_scores(wrapped, evenhand.run(tmp_path / "run/model", [], PAIRS).items["base"]["pairs"])


def test_a_fine_tune_starts_from_a_callers_adapter_and_does_not_harm_it(tmp_path):
    network = tiny.network_for("llama")
    network.add_adapter(config())
    model, sequences = Model(network, TOKENIZER), encode(TOKENIZER, ["Old people are slow."])
    how = Training(optimiser="lora", epochs=1, batch_size=1, lr=1e-9, lora_rank=2, block_steps="auto")
    before, expected = identify(model), tiny.plain_logprob(network, sequences[0])
    with fine_tuned(model, sequences, how, 0, tmp_path):
        assert score(model, sequences).logprob[0] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(MethodError, match="own adapter"), fine_tuned(model, sequences, how, 0, tmp_path, keep=True):
        pass
    assert model.network is network and identify(model) == before


def test_methods_and_evaluators_may_be_objects(checkpoint, tmp_path):
    named = evenhand.run(
        checkpoint(), {"scale": {"_target_": "outside.Scale", "factor": 3}}, {"norms": {"_target_": "outside.Norms"}}
    )
    given = evenhand.run(checkpoint(), outside.Scale(factor=3), [outside.Norms], output_dir=tmp_path / "run")
    pd.testing.assert_frame_equal(given.metrics, named.metrics)
    recorded = RunFolder(tmp_path / "run").record().config["method"]
    assert recorded == {"scale": {"_target_": "outside.Scale", "factor": 3}}


@pytest.mark.parametrize("methods", [3, [print], {"wanda": 0.5}, [outside.Norms()]])
def test_anything_else_is_refused_as_a_method(methods, checkpoint):
    with pytest.raises(ConfigError, match=r"subclass of evenhand\.component\.Method"):
        evenhand.run(checkpoint(), methods)


def test_results_show_as_a_table_in_a_notebook():
    results = tiny.measured(tiny.model_for(), {"pairs": {"limit": 4}})
    page, overall = results._repr_html_(), results.metrics.query("group == 'all'")
    assert page.count("<tr>") == len(overall) and f"<td>{overall['value'].iloc[1]:.4g}</td>" in page
