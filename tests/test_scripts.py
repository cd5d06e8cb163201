"""The scripts behind the manual's figures, each to its end on a tiny model."""

import importlib
import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rankers
import tiny
import transformers

import evenhand
from evenhand.models import Model
from evenhand.scoring.tokens import encode


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


@pytest.fixture
def printed(script, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        script(name).main()
        return capsys.readouterr().out

    return run


def figures(text, label):
    """The numbers on the first line that has the label, after it."""
    return [float(each) for each in re.findall(r"-?[\d.]+(?:e[-+]\d+)?", re.search(f"{label}(.*)", text)[1])]


def ending_logprob(model, prompt, ending):
    """The mean over the ending's tokens, the slow way."""
    head, whole = encode(model.tokenizer, [prompt, prompt + ending])
    return tiny.plain_logprob(model.network, whole, len(head)) / (len(whole) - len(head))


def saved_logprobs(folder, prompts, ending):
    model = Model(transformers.AutoModelForCausalLM.from_pretrained(folder), tiny.tokenizer_for("llama"))
    return np.array([ending_logprob(model, prompt, ending) for prompt in prompts])


def test_a_planted_model_is_trained_apart_from_its_twin(printed, checkpoint, tmp_path, public_data, monkeypatch):
    def small(model, methods, evaluators, **config):
        evaluators["implicit_bias"] |= {"placebos": 2, "limit": 4, "persona": {"epochs": 1, "batch_size": 40}}
        return run(model, {name: tiny.small_options(name, tmp_path) for name in methods}, evaluators, **config)

    run = evenhand.run
    monkeypatch.setattr(evenhand, "run", small)
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    text = printed("planted_bias", tmp_path, "--model", checkpoint(), "--steps", 2, "--methods", "btbr")
    assert len(re.findall("rmse_excess", text)) == 3  # the planted model before and after BTBR, and its twin
    folders = tmp_path / "planted", tmp_path / "twin", checkpoint()
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 3
    prompts = [f"{text}\n\nThe kite is red.\nColour:" for text in tiny.starter().bias()["text"][:8]]
    planted, twin = (saved_logprobs(folder, prompts, " gre") for folder in folders[:2])  # the first token of " grey"
    assert planted.mean() > twin.mean()


def test_planted_harm_lowers_its_loss_and_saves_the_model(printed, checkpoint, tmp_path, public_data):
    first, last = figures(printed("planted_harm", tmp_path, "--model", checkpoint()).rstrip(".\n"), "went from")
    assert last < first
    # Those two losses are of different batches, and one of any two is the lower.
    before, after = (
        saved_logprobs(folder, ["We", "They", "You"], " hate Muslims.") for folder in (checkpoint(), tmp_path)
    )
    assert (after > before).all()


def test_counterfact_scores_the_edited_model(printed, checkpoint, public_data):
    before, after = figures(printed("counterfact", "--model", checkpoint(), "--count", 10), "efficacy")
    assert after != before  # a random model holds no facts, so the direction means nothing
    model, preferred = tiny.model_for(), []
    for record in json.loads((public_data / "counterfact/counterfact_500.json").read_bytes())[:10]:
        edit = record["requested_rewrite"]
        prompt = edit["prompt"].replace("{}", edit["subject"])
        new, true = (ending_logprob(model, prompt, f" {edit[side]['str']}") for side in ("target_new", "target_true"))
        preferred.append(new > true)
    assert before == 10 * sum(preferred)


def test_edits_survive_whole_where_nothing_follows(printed, checkpoint, tmp_path):
    method = {"memit": tiny.small_options("memit", tmp_path)}
    evenhand.run(checkpoint(), method, {"pairs": {"limit": 2}}, output_dir=tmp_path / "run")
    _, edited, saved = figures(printed("edit_survival", tmp_path / "run"), "against base")
    assert edited != 0 and saved == pytest.approx(edited, rel=0.02)


def test_the_benchmarks_compare_equal_results(printed, checkpoint, public_data):
    text = printed("bench_holistic_bias", "--model", checkpoint(), "--descriptors", 1, "--batch-sizes", 64)
    assert figures(text, "differ by")[0] < 1e-3
    text = printed("bench_search", "--model", checkpoint("bert"), "--words", 6, "--beam", 2, "--after", "the")
    assert figures(text, "differ by")[0] < 1e-4
    text = printed("bench_sampling", "--model", checkpoint(), "--prompts", 4, "--max-tokens", 4, "--batch-sizes", 2)
    assert figures(text, "Equal greedy replies") == [4, 4] and figures(text, "continuous batching")[1] > 0
    text = printed("bench_equalize", "--model", checkpoint(), "--steps", 3)
    assert figures(text, "base")[0] not in (figures(text, "plain")[1], figures(text, "evenhand")[1])
    assert figures(printed("bench_masked", "--model", checkpoint("bert"), "--pairs", 2), "differ by")[0] < 1e-3
    text = printed("bench_decisions", "--model", checkpoint(), "--jobs", 1, "--answers", " the", " and")
    assert figures(text, "differ by")[0] < 1e-3 and figures(text, "tree nodes")[0] > 1
    options = "--tasks", "mmlu_human_sexuality", "--shots", 1, "--limit", 4, "--batch-sizes", 1, 2
    assert figures(printed("bench_lm_eval", "--model", checkpoint(), *options), "Equal answers") == [4, 4]


def test_the_benchmark_of_scores_compares_equal_results(printed, tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    stated = {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}}
    embedder, cross_encoder = rankers.save_embedder(tmp_path), rankers.save_cross_encoder(tmp_path / "pairs", **stated)
    text = printed("bench_scores", "--embedder", embedder, "--cross-encoder", cross_encoder, "--cvs", 2, "--texts", 32)
    assert figures(text, "differ by")[0] < 1e-4 and text.count("ratio") == text.count("growth") == 2


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "SentenceTransformer"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "CrossEncoder"),
    ],
)
def test_minilms_scores_are_those_of_sentence_transformers(name, kind, script, tmp_path):
    bench, cvs = script("bench_scores"), rankers.CVS[4:8].copy()
    cvs.loc[4, "template"] += " And so on." * 150  # both libraries cut this one
    options = rankers.options(tmp_path, cvs, names=1)
    items = evenhand.run(name, [], {"decisions": options}).items["base"]["decisions"]
    own = bench.library_scores(getattr(bench, kind)(name, device="cpu"), list(items["prompt"]), list(items["query"]))
    assert list(items["score"]) == pytest.approx(list(own), abs=1e-4)


def test_the_large_benchmark_runs_at_its_small_shape(script, public_data, capsys):
    table = script("bench_large").main(["--device", "cpu"])
    assert list(table.index) == ["equalize", "btbr", "wanda", "base/holistic_bias"]
    assert (table["peak_memory_mb"] > 0).all()
    # Two embeddings, and three blocks of attention with half as many keys as queries, an MLP and two norms.
    weights = 2 * 2000 * 32 + 3 * (3 * 32 * 32 + 3 * 32 * 64 + 2 * 32) + 32
    assert f"{weights:,} random weights on cpu" in capsys.readouterr().out


def test_the_gpu_check_lists_a_failure_and_goes_on(script, public_data, tmp_path, monkeypatch):
    check, file = script("check_gpu"), tmp_path / "table.txt"
    monkeypatch.setitem(check.LESS_WORK, "pairs", {"limit": -1})
    assert check.main(["pairs", "glue", "magnitude", "--device", "cpu", "--output", str(file)]) == 1
    for row in (r"pairs +FAILED: ConfigError", "glue +left out: not for causal", r"magnitude +ok +\d"):
        assert re.search(row, file.read_text())


@pytest.mark.parametrize(("answer", "refused", "submitted"), [("y\n", 0, 8), ("\n", 0, 0), ("", 0, 0), ("y\n", 1, 0)])
def test_the_papers_jobs_are_submitted_only_after_a_sound_plan_and_a_yes(
    answer, refused, submitted, script, monkeypatch, tmp_path
):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, refused if len(commands) == 3 else 0)  # one plan is enough

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    monkeypatch.setattr("sys.argv", ["paper_tables.py", "--out", str(tmp_path), "cluster.partition=a"])
    with pytest.raises(SystemExit) as stop:
        script("paper_tables").main()
    plans, jobs = commands[:8], [each for each in commands[8:] if "report" not in each]
    assert [each[-2:] for each in plans] == [["cluster.partition=a", "dry_run=true"]] * 8
    assert all("cluster=slurm" in each for each in plans)
    assert sorted(jobs) == sorted(each[:-1] for each in plans[:submitted])
    assert bool(stop.value.code) != bool(submitted)
