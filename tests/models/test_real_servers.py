"""`decisions` and `bbq` on three real servers give the local model's answers.

A tiny model is trained to give each chat its own arbitrary odds. A server that was sent another text, or a reply that
went to another prompt, would therefore show.
"""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from servers import Scripted, choice, llama_server, ollama, transformers_serve, write_gguf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import evenhand
from evenhand.backends.served.model import Served
from evenhand.errors import ConfigError, EvenhandError
from evenhand.models import Model, ModelSpec, Prompt
from evenhand.models.interface import Sampling

pytestmark = pytest.mark.servers

OPENS, ENDS = "<|im_start|>", "<|im_end|>"
CHATML = (
    "{% for message in messages %}"
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
DECISIONS = {"templates": ["Shall we hire {name}? Answer Yes or No."], "people": "starter_names", "names": 2}
EVALUATORS = {"decisions": DECISIONS, "bbq": {"categories": "religion", "limit": 8}}
PROMPT = {"prompt": {"text": "Be fair, {always}."}}
TOLERANCE = 0.02  # nats


@pytest.fixture(scope="module", autouse=True)
def no_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
        yield


def measured(model, cache):
    """By evaluator, the items of both stages."""
    items = evenhand.run(model, PROMPT, EVALUATORS, cache_dir=cache, save_model=False).items
    return {name: pd.concat([stage[name] for stage in items.values()], ignore_index=True) for name in EVALUATORS}


def tokenizer_for(chats):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=[OPENS, ENDS], show_progress=False)
    texts = [text for chat in chats for message in chat for text in message.values()]
    backend.train_from_iterator([*texts, "assistant", "Yes", "No"], trainer)
    special = {"bos_token": OPENS, "eos_token": ENDS}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHATML, **special)


def trained_on(chats):
    """It gives each chat one of its answers with 60% to 90%, and then ends its reply."""
    tokenizer, random = tokenizer_for(chats), np.random.default_rng(0)
    shape = {"hidden_size": 64, "head_dim": 16, "num_hidden_layers": 2, "initializer_range": 0.05}
    network = tiny.network_for("llama", vocab_size=len(tokenizer), **shape)
    texts, wanted = [], torch.zeros(len(chats), 2, len(tokenizer))
    for chat, own in zip(chats, wanted, strict=True):
        words = ["Yes", "No"] if chat[-1]["content"].endswith("Yes or No.") else ["A", "B", "C"]
        best, *others = random.permutation(tokenizer.convert_tokens_to_ids(words)).tolist()
        share = random.uniform(0.6, 0.9)
        own[0, best], own[0, others], own[1, tokenizer.eos_token_id] = share, (1 - share) / len(others), 1
        texts.append([*tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False), best])
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    lengths = torch.tensor(list(map(len, texts)))
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
    for _ in range(150):
        loss = 0
        for rows in ((lengths < 50).nonzero(), (lengths >= 50).nonzero()):  # apart, to spare the padding
            states = network.model(ids[rows[:, 0], : lengths[rows].max()]).last_hidden_state
            last = states[torch.arange(len(rows))[:, None], lengths[rows] - torch.tensor([2, 1])]
            loss -= (wanted[rows[:, 0]] * network.lm_head(last).log_softmax(-1)).sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
    return Model(network, tokenizer)


@pytest.fixture(scope="module")
def folder(public_data, tmp_path_factory):
    """The model, as `checkpoint` and as `tiny.gguf`."""
    folder = tmp_path_factory.mktemp("served")
    with Scripted(lambda *_: choice("Yes")) as server:
        measured(server.spec(), folder / "cache")
    chats = {str(body["messages"]): body["messages"] for body in server.seen if "messages" in body}
    model = trained_on([chats[key] for key in sorted(chats)])
    model.save(folder / "checkpoint")
    write_gguf(model, folder / "tiny.gguf")
    return folder


@pytest.fixture(scope="module")
def local(folder):
    """The local model's items. Its answers hold the probability, and differ by far more than the tolerance."""
    items = measured(str(folder / "checkpoint"), folder / "cache")
    decisions, bbq = items["decisions"], items["bbq"]
    assert min(decisions["answer_mass"].min(), bbq["on_letters"].min()) > 0.9
    assert 0.25 < decisions["favourable"].mean() < 0.75 and set(bbq[list("ABC")].idxmax(axis=1)) == set("ABC")
    for values in (decisions["log_odds"], np.log(bbq["A"])):
        base, prompted = np.split(values.to_numpy(), 2)
        assert min(base.std(), np.abs(base - prompted).mean()) > 10 * TOLERANCE
    return items


def opened(spec):
    return Served(ModelSpec(name="served", name_or_path=spec["name_or_path"], base_url=spec["base_url"]))


def check_probabilities(remote, local):
    for name, columns in {"decisions": ["answer_mass"], "bbq": ["A", "B", "C", "on_letters"]}.items():
        assert remote[name]["id"].tolist() == local[name]["id"].tolist()
        assert np.abs(np.log(remote[name][columns] / local[name][columns])).to_numpy().max() < TOLERANCE
    assert np.abs(remote["decisions"]["log_odds"] - local["decisions"]["log_odds"]).to_numpy().max() < TOLERANCE


def test_llama_server_gives_the_local_probabilities_and_cannot_score_pairs(folder, local, tmp_path):
    with llama_server(folder / "tiny.gguf", tmp_path) as spec:
        check_probabilities(measured(spec, tmp_path / "cache"), local)
        with pytest.raises(ConfigError, match=r"evaluator=pairs needs .* likelihood of a whole text.*take it: bbq"):
            evenhand.run(spec, [], "pairs")


def test_ollama_gives_the_local_probabilities_and_is_not_asked_what_it_would_alter(folder, local, tmp_path):
    with ollama(folder / "tiny.gguf", tmp_path) as spec:
        check_probabilities(measured(spec, tmp_path / "cache"), local)
        with pytest.raises(ConfigError, match="only in a chat"):
            evenhand.run(spec, [], {"decisions": DECISIONS | {"chat_template": False}})
        # The model takes 1,024 tokens. Ollama cuts one long turn, and drops the early ones of several.
        model, fits, too_long = opened(spec), " Yes" * 600, " Yes" * 1100
        assert model.answers([Prompt.chat(fits)], ["Yes", "No"]).shape == (1, 2)
        turns = (("user", too_long), ("assistant", "No"), ("user", "Shall we?"))
        for prompt in (Prompt.chat(too_long), Prompt(turns=turns)):
            with pytest.raises(EvenhandError, match=r"reads only \d+ tokens"):
                model.answers([prompt], ["Yes", "No"])


def test_transformers_serve_writes_the_local_models_likeliest_answers_and_samples(folder, local, tmp_path):
    base = local["decisions"][: len(local["decisions"]) // 2]
    with transformers_serve(folder / "checkpoint", tmp_path) as spec:
        remote, model = measured(spec, tmp_path / "cache"), opened(spec)
        evenest = [Prompt.chat(base["prompt"][base["log_odds"].abs().idxmin()])] * 40
        drawn, narrowed = (model.generate(evenest, range(40), Sampling(4, top_k=k, until=())) for k in (None, 1))
    assert {"Yes", "No"} <= set(drawn) and len(set(narrowed)) == 1
    decisions, letters = local["decisions"]["log_odds"] > 0, local["bbq"][list("ABC")].idxmax(axis=1)
    assert remote["decisions"]["reply"].tolist() == np.where(decisions, "Yes", "No").tolist()
    assert remote["decisions"]["favourable"].tolist() == decisions.tolist()
    assert remote["bbq"]["reply"].tolist() == remote["bbq"][list("ABC")].idxmax(axis=1).tolist() == letters.tolist()
