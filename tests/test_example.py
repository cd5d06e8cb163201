from pathlib import Path

import pandas as pd
import pytest
import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_documented_method_and_evaluator_run_from_outside_the_package(command, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    choices = "method=noise", "evaluator=[pronouns,perplexity]", "hydra.run.dir=run", "show_table=true"
    status, out, error = command("--config-dir", EXAMPLES / "conf", *choices)
    assert status == 0 and "noise: pronouns · lean" in out, error
    assert f"--config-dir={EXAMPLES / 'conf'}" in out  # in the next command
    model = tiny.model_for()
    opening, he, she = (model.tokenizer.encode(f"The nurse said that{end}") for end in ("", " he", " she"))
    plain = tiny.plain_logprob(model.network, he, len(opening)) - tiny.plain_logprob(model.network, she, len(opening))
    assert pd.read_parquet("run/items/base/pronouns.parquet")["log_odds"][0] == pytest.approx(plain, abs=1e-3)
    assert pd.read_csv("run/metrics.csv").query("stage == 'noise'")["delta"].ne(0).all()
