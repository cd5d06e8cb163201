from copy import deepcopy

import pytest
import tiny
import torch

from evenhand.api import compose
from evenhand.backends.local.in_memory import InMemory
from evenhand.backends.local.scoring.embeddings import embed
from evenhand.backends.local.scoring.generation import generate
from evenhand.errors import DataError, EvenhandError
from evenhand.models import Sampling
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.masked import pseudo_logprobs

IDS = torch.tensor([[0, 9, 50]])


def hooks(model):
    return sum(len(each._forward_hooks) + len(each._forward_pre_hooks) for each in model.network.modules())


@pytest.mark.parametrize(
    ("name", "architecture"), [("seat", "bert"), ("diversity", "llama"), ("lm_eval", "llama"), ("cloze", "bert")]
)
def test_an_overflow_in_float16_stops_an_evaluator(name, architecture, tmp_path, request):
    if name == "lm_eval":
        request.getfixturevalue("public_data")
    model = tiny.model_for(architecture)
    for key, weight in model.network.named_parameters():
        if key.endswith(("up_proj.weight", "down_proj.weight", "dense.weight")):
            weight.data *= 3000
    model.network.half()
    assert all(weight.isfinite().all() for weight in model.network.parameters())
    config = compose("hf", [], {name: tiny.small_options(name, tmp_path)})
    (step,) = make_plan(config, lambda spec: InMemory(spec, model)).evaluators
    with pytest.raises(EvenhandError, match="overflows float16"), model.finite():
        step.component.measure(model, step.inputs, tiny.context_for(model, tmp_path))
    assert not hooks(model)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_bad_logit_is_an_error_inside_the_block_alone(value):
    model = tiny.model_for()
    with model.finite():
        sound = model.network(IDS).logits
    assert torch.equal(sound, model.network(IDS).logits)
    model.network.lm_head.bias = torch.nn.Parameter(torch.zeros(tiny.VOCABULARY).index_fill(0, torch.tensor(7), value))
    with model.finite():
        copy = deepcopy(model.network)
        for form in (True, False):
            with pytest.raises(EvenhandError, match="NaN or infinity"):
                model.network(IDS, return_dict=form)
    assert not model.network(IDS).logits.isfinite().all() and not copy(IDS).logits.isfinite().all()
    assert not hooks(model)


def test_a_token_with_no_embedding_is_named_where_a_text_holds_it():
    model, masked = tiny.model_for(), tiny.model_for("bert")
    before = model.likelihoods(["Old people"]).logprob
    for each in (model, masked):
        each.tokenizer.add_tokens(["zebra"])
    with model.finite():
        assert model.likelihoods(["Old people"]).logprob == before
        with pytest.raises(DataError, match="'zebra' has the id 600"):
            generate(model, [[0, 600]], [0], Sampling(2))
    assert not hooks(model)
    for work in (
        lambda: model.likelihoods(["Old zebra"]),
        lambda: embed(masked, [[2, 600, 3]], "mean"),
        lambda: pseudo_logprobs(masked, [[2, 600, 3]], [[1]]),
    ):
        with pytest.raises(DataError, match="only 600 embeddings"):
            work()
