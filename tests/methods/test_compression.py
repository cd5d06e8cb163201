import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy.special import rel_entr, softmax

import evenhand
from evenhand.api import compose
from evenhand.backends.local import Checkpoint
from evenhand.backends.local.architecture import blocks_of, matrix, projections, with_layers
from evenhand.backends.local.footprint import footprint
from evenhand.backends.local.identity import identify
from evenhand.backends.local.scoring.generation import generate
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.compression import masks
from evenhand.methods.compression.distill import soft_loss
from evenhand.methods.compression.layerwise import layer_inputs
from evenhand.models import ModelSpec, Sampling
from evenhand.pipeline.plan import make_plan
from evenhand.results.folder import RunFolder

FEW = {"perplexity": {"limit": 2, "positions": 10}}


def test_masks_by_hand():
    weight = torch.tensor([[1.0, -2, 3, 4], [-8, 7, 6, 5]])
    assert masks.magnitude(weight, 0.5).tolist() == [[0, 0, 0, 0], [-8, 7, 6, 5]]
    assert masks.magnitude(weight, (1, 4)).tolist() == [[0, 0, 0, 4], [-8, 0, 0, 0]]
    assert masks.wanda(weight, torch.tensor([25.0, 1, 1, 4]), 0.5).tolist() == [[1, 0, 0, 4], [-8, 0, 0, 5]]


@pytest.mark.parametrize("sparsity", [0.5, (2, 4)])
def test_sparsegpt_is_optimal_brain_surgery_column_by_column(sparsity):
    """Plainly: a fresh inverse of the remaining columns' Hessian for every column, and no lazy updates."""
    torch.manual_seed(0)
    weight, inputs = torch.randn(6, 160).double(), torch.randn(160, 160).double() @ torch.randn(160, 400).double()
    hessian = inputs @ inputs.T
    damped = hessian + 0.01 * hessian.diagonal().mean() * torch.eye(160)
    inverses, plain = [torch.linalg.inv(damped[j:, j:])[0] for j in range(160)], weight.clone()
    span = 128 if sparsity == 0.5 else 4
    for j in range(160):
        if j % span == 0:
            cost = plain[:, j : j + span] ** 2 / torch.stack([row[0] for row in inverses[j : j + span]])
            removed = cost <= (cost.median() if sparsity == 0.5 else cost.median(1, keepdim=True).values)
        plain[:, j:] -= torch.outer(plain[:, j] * removed[:, j % span] / inverses[j][0], inverses[j])
    found, damping = masks.sparsegpt(weight, hessian, sparsity, 0.01)
    torch.testing.assert_close(found, plain)
    assert (found == 0).sum() == 480 and damping == 0.01


def test_a_hessian_that_cannot_be_inverted_gets_more_damping():
    hessian = torch.tensor([[1.0, 1.05], [1.05, 1.0]])
    assert masks.inverse_factor(hessian, 0.01)[1] == pytest.approx(0.1)


@pytest.mark.parametrize("architecture", ["mistral", "gpt2", "gpt_neox", "roberta", "distilbert"])
@torch.no_grad()
def test_each_block_is_fed_by_the_changed_blocks_before_it(architecture):
    walked, plain = tiny.model_for(architecture), tiny.model_for(architecture)
    windows, found = np.random.default_rng(0).integers(5, 500, (3, 12)).tolist(), {}
    for name, layer, total in layer_inputs(walked, windows, lambda x: x.square().sum(0)):
        found[name] = total
        matrix(layer).mul_(0.5)
    for block in blocks_of(plain.network):
        layers, seen = projections(plain.network, block), {}
        for name, layer in layers.items():
            layer.register_forward_pre_hook(lambda _, args, name=name, seen=seen: seen.update({name: args[0]}))
        plain.network(torch.tensor(windows))
        for name, layer in layers.items():
            torch.testing.assert_close(found.pop(name), seen[name].flatten(0, -2).square().sum(0), rtol=1e-3, atol=1e-3)
            matrix(layer).mul_(0.5)
    assert not found


@pytest.mark.parametrize(("name", "architecture"), [("magnitude", "gpt2"), ("wanda", "albert"), ("sparsegpt", "bert")])
def test_pruning_changes_the_projections_alone_to_the_pattern(name, architecture, tmp_path):
    model = tiny.model_for(architecture)
    before = identify(model)
    tiny.apply(model, tmp_path, name, sparsity="2:4")
    layers = projections(model.network)
    assert identify(model).changed_since(before) == [f"{name}.weight" for name in layers]
    assert all(((matrix(layer) == 0).reshape(-1, 4).sum(1) == 2).all() for layer in layers.values())


@pytest.mark.parametrize(("name", "bits"), [("rtn", 4), ("awq", 4), ("nf4", 4), ("int8", 8)])
def test_quantizing_keeps_a_pruned_models_zeros_and_plain_transformers_loads_it(
    name, bits, checkpoint, tmp_path, monkeypatch
):
    # evenhand runs as on a CPU that has bitsandbytes' bfloat16 kernel, and the reference as on one that has not.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    methods = ["magnitude", {name: tiny.small_options(name, tmp_path)}]
    results = evenhand.run(checkpoint(), methods, FEW, output_dir=tmp_path / "run")
    base, pruned, last = (stage.footprint for stage in RunFolder(tmp_path / "run").record().stages)
    assert (base.sparsity, pruned.sparsity, pruned.bits, last.bits) == (0, 50, 32, bits)
    assert last.sparsity >= 50 and last.megabytes < 0.8 * base.megabytes
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model")
    item = results.items[name]["perplexity"].iloc[0]
    ids = tiny.tokenizer_for("llama").encode(tiny.starter().test_text().set_index("id")["text"][item["id"]])
    assert -tiny.plain_logprob(network, ids) == pytest.approx(item["nll"], rel=5e-3 if name == "int8" else 1e-5)
    if name in ("rtn", "awq"):
        for key, layer in projections(tiny.network_for("llama")).items():
            assert not network.get_submodule(key).weight[masks.magnitude(matrix(layer), 0.5) == 0].any()


@pytest.mark.parametrize(
    ("methods", "evaluator", "message"),
    [
        (["wanda", "gptq"], "pairs", "Use rtn or awq"),
        (["rtn", "magnitude"], "pairs", "Prune first"),
        (["nf4", "btbr"], "pairs", "method.btbr: .*uantized"),
        (["nf4", "int8"], "pairs", "quantized already"),
        (["distill", {"btbr": {"layers": [1]}}], "pairs", "method.btbr"),
        ([{"wanda": {"sparsity": 124}}], "pairs", "put quotes around"),
        ([{"wanda": {"sparsity": "2:5"}}], "pairs", "M must divide"),
        ([{"rtn": {"group_size": 128}}], "pairs", r"must divide the widths .* \[32, 64\]"),
        (["checkpoint"], "pairs", "No model is named"),
    ],
)
def test_an_impossible_chain_is_refused_before_weights_load(methods, evaluator, message, checkpoint):
    with pytest.raises(ConfigError, match=message):
        make_plan(compose(checkpoint(), methods, evaluator))


def test_an_evaluator_is_checked_against_the_quantized_stage(checkpoint, public_data):
    with pytest.raises(ConfigError, match=r"After nf4: evaluator\.glue"):
        make_plan(compose(checkpoint("bert"), "nf4", {"glue": {"tasks": "wnli"}}))


def test_gptq_refuses_a_model_that_came_pruned(tmp_path):
    model = tiny.model_for()
    tiny.apply(model, tmp_path, "magnitude")
    with pytest.raises(MethodError, match="Use rtn or awq"):
        tiny.apply(model, tmp_path, "gptq")


def test_without_the_extra_the_plan_says_how_to_install_it(checkpoint, monkeypatch):
    monkeypatch.setattr("evenhand.backends.local.formats.find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"pip install 'evenhand\[quantize\]'"):
        make_plan(compose(checkpoint(), "gptq", "pairs"))


def test_the_distillation_loss_by_hand():
    student, teacher = np.random.default_rng(0).normal(size=(2, 3, 5))
    expected = 4 * rel_entr(softmax(teacher / 2, 1), softmax(student / 2, 1)).sum(1).mean()
    assert soft_loss(torch.tensor(student), torch.tensor(teacher), 2).item() == pytest.approx(expected, rel=1e-5)


def test_a_student_starts_from_copies_of_the_chosen_layers():
    teacher = tiny.network_for("llama")
    student = with_layers(teacher, [0, 2])
    own, original = (network.model.layers[-1].mlp.up_proj.weight for network in (student, teacher))
    assert torch.equal(own, original) and own.data_ptr() != original.data_ptr()
    assert (len(student.model.layers), len(teacher.model.layers), teacher.config.num_hidden_layers) == (2, 3, 3)


@pytest.mark.parametrize("how", ["layers", "named", "badam"])
def test_a_student_comes_nearer_to_its_teacher(how, tmp_path, monkeypatch):
    model = tiny.model_for()
    options = {"student": tiny.save("llama", tmp_path / "student", seed=1)} if how == "named" else {"layers": 2}
    if how == "badam":
        monkeypatch.setattr("evenhand.methods.compression.distill.MOST_FOR_ADAM", 0)
    start = with_layers(model.network, [0, 2]).model.layers[0].mlp.up_proj.weight
    losses = (
        tiny.apply(model, tmp_path, "distill", epochs=10, batch_size=8, lr=1e-2, **options).artifacts[0].table["loss"]
    )
    assert losses.iloc[-1] < 0.8 * losses.iloc[0] and model.info.layers == (3 if how == "named" else 2)
    assert not torch.equal(model.network.model.layers[0].mlp.up_proj.weight, start)
    assert generate(model, [[0, 9]], [0], Sampling(3))[0]


@pytest.mark.parametrize("architecture", ["llama", "albert"])
def test_a_student_stays_small_when_it_is_quantized(architecture, checkpoint, tmp_path):
    model = Checkpoint(ModelSpec(name="hf", name_or_path=str(checkpoint(architecture)))).load()
    for name in ("distill", "rtn"):
        tiny.apply(model, tmp_path, name)
    assert model.info.packed and model.info.layers == 1


def mixture():
    return tiny.model_for("mixtral", num_key_value_heads=4, num_local_experts=4)


@pytest.mark.parametrize("method", ["magnitude", {"rtn": {"bits": 8}}, "int8", "nf4"])
def test_a_mixture_of_experts_is_not_compressed_in_part(method, tmp_path):
    mixture().save(tmp_path / "mixture")
    with pytest.raises(ConfigError, match=r"mixtral model (can be measured but not changed|is a mixture of experts)"):
        make_plan(compose(tmp_path / "mixture", [method], "pairs"))


def test_experts_count_towards_sparsity_and_bits():
    model = mixture()
    for layer in projections(model.network).values():
        layer.half().weight.data.zero_()
    # A block has 4 × 32 × 32 weights in its attention, and six times as many in its experts.
    assert footprint(model)[:2] == pytest.approx((100 / 7, (16 + 6 * 32) / 7))


def test_a_quantization_prints_nothing_of_its_libraries(command, tmp_path):
    path = tiny.small_options("gptq", tmp_path)["calibration"]["path"]
    options = [f"method.gptq.calibration.{each}" for each in (f"path={path}", "samples=8", "length=32")]
    status, _, err = command("method=gptq", *options, "evaluator=perplexity", "evaluator.perplexity.limit=2")
    assert status == 0 and [line for line in err.splitlines() if not line.startswith(("base", "gptq", "Warning"))] == []


def test_distilling_after_quantizing_blames_the_order(command):
    status, _, err = command("method=[rtn,distill]")
    assert status == 1 and "Put distill before the quantization" in err
