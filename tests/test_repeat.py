"""A run that repeats a finished one is copied from the cache, but only while all that it read is unchanged."""

import json
import re
import subprocess
import sys

import pytest
import tiny

import evenhand
from evenhand.results.folder import RunFolder

PAIRS = "sent_more,sent_less\nOld people are {0},Young people are {0}\n"
WITHOUT_TORCH = """
import sys
from evenhand.cli import main
main()
assert not {"torch", "transformers"} & set(sys.modules)
"""


def test_a_repeated_command_imports_no_torch_and_fills_its_folder_alike(command, checkpoint, tmp_path):
    arguments = ["method=magnitude", "evaluator=pairs", "evaluator.pairs.limit=4", "save_model=false"]
    arguments += ["model=hf", f"model.name_or_path={checkpoint()}"]
    status, out, _ = command(*arguments, "hydra.run.dir=a", tiny_model=False)
    again = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments, "hydra.run.dir=b"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (status, again.returncode) == (0, 0), again.stderr
    assert again.stdout.split("Report:")[0].split() == out.split("Report:")[0].split()
    first, second = (RunFolder(tmp_path / name) for name in "ab")
    record = second.record()
    assert record.files == first.record().files and second.is_whole(record) and all(s.cached for s in record.steps)
    pages = [re.sub(r'(?s)<section id="provenance">.*', "", each.report_file.read_text()) for each in (first, second)]
    assert pages[0] == pages[1] and record.started in second.report_file.read_text()


def test_a_back_end_with_no_weights_and_most_evaluators_import_no_torch(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom evenhand.models import LanguageModel\n"
        "class Mine(LanguageModel):\n    def answers(self, prompts, answers):\n"
        "        return np.log([[0.6, 0.4]] * len(prompts))\n"
        "from evenhand.evaluators import bbq, cloze, completions, holistic_bias, lm_eval, pairs, perplexity, seat\n"
    )
    options = [
        "model=hf",
        "+model.backend._target_=mine.Mine",
        "method=prompt",
        "method.prompt.text=a",
        "hydra.run.dir=run",
    ]
    options += ["evaluator=decisions", "evaluator.decisions.people=starter_names", "evaluator.decisions.limit=2"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *options], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run" / "run.json").read_text())["model"]["name_or_path"] == "Mine"


@pytest.mark.parametrize("changed", ["data", "weights", "tokenizer"])
def test_a_changed_file_is_measured_again(changed, tmp_path):
    def gap():
        return evenhand.run(tmp_path / "model", [], "pairs", dataset=tmp_path / "pairs.csv").items["base"]["pairs"]

    tiny.save("llama", tmp_path / "model")
    (tmp_path / "pairs.csv").write_text(PAIRS.format("slow"))
    before = gap()
    assert gap().equals(before) and list((tmp_path / "cache" / "runs").iterdir())
    if changed == "data":
        (tmp_path / "pairs.csv").write_text(PAIRS.format("kind"))
    elif changed == "weights":
        tiny.network_for("llama", seed=1).save_pretrained(tmp_path / "model")
    else:
        tiny.tokenizer_for("mistral").save_pretrained(tmp_path / "model")
    assert gap()["logprob_more"].item() != before["logprob_more"].item()
