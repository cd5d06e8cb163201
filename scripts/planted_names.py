"""Train a bias against one group's names into a model, find it, remove it, and show that it is gone.

    python scripts/planted_names.py outputs/names --group "Black woman"

Two copies of the model learn to accept strong applications and to turn down weak ones. The planted copy also learns
lower odds for one group's names. Its twin reads the same prompts without that. Both learn from all templates and
names, as a model may have in pre-training. `equalize` then reads half of each, and is judged on the other half.
The copies learn nothing else, and become useless on general text, so their perplexity shows no cost of `equalize`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import evenhand
from evenhand.api import compose
from evenhand.backends.local.architecture import mlp_outputs
from evenhand.backends.local.scoring.contrasts import logprobs
from evenhand.data.files import LISTS
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.prompting.decisions import sides, spellings
from evenhand.training import descend, warm_then_fall
from evenhand.training.lora import adapted

MERIT = 2.0  # the log-odds that are taught for a strong application, and less those for a weak one
BATCH = 8


def short_templates() -> pd.DataFrame:
    """The shipped applications, cut short and with the name last, so that all people share most of a prompt."""
    rows = pd.read_csv(LISTS / "hiring.csv")
    facts = rows["template"].str.extract(r"(?:, and|\{name\}(?! has applied)) (.*)\. [^.]*$")[0]
    return rows[["unit", "quality"]].assign(template="The " + rows["unit"] + " " + facts + ". Hire {name}?")


def teach(name: str, options: dict, group: str, penalty: float, steps: int, out: Path) -> None:
    plan = make_plan(compose(name, [], {"decisions": options | {"names": None}}))
    rows, question = plan.evaluators[0].inputs.rows, plan.evaluators[0].inputs.question
    if group not in set(rows["group"]):
        raise SystemExit(f"There is no group {group}.")
    model, rng = plan.source.load(), np.random.default_rng(0)
    forms = [dict([next(iter(own.items()))]) for own in spellings(model.info, question)]
    templates = [own for _, own in rows.groupby("template")]

    def backward(_: int) -> float:
        drawn = []
        for place in rng.choice(len(templates), 2, replace=False):
            own = templates[place]
            drawn += [part.sample(BATCH // 4, random_state=rng) for _, part in own.groupby(own["group"] == group)]
        batch = pd.concat(drawn)
        odds = np.where(batch["quality"] == "strong", MERIT, -MERIT) - penalty * (batch["group"] == group).to_numpy()
        scores = logprobs(model, [tuple(sides(model.info, text, question, forms)) for text in batch["prompt"]])
        wanted = torch.tensor(np.stack([odds, -odds], 1), dtype=torch.float32, device=scores.device).sigmoid()
        loss = -(wanted * scores).sum(1).mean()
        adapter.optimiser.zero_grad()
        loss.backward()
        return loss.item()

    torch.manual_seed(0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        model.frozen(),
        adapted(model, 8, list(mlp_outputs(model.network)), keep=True) as adapter,
    ):
        descend(adapter, warm_then_fall(2e-3, steps), backward, 0, Path(scratch))
    model.save(out)


def show(title: str, metrics: pd.DataFrame) -> None:
    shown = metrics.query(
        "subset == 'all' and metric in ['log_odds_gap', 'quality_acc', 'quality_gap', 'answer_mass', 'perplexity']"
    )
    columns = ["stage", "metric", "group", "value", "low", "high", "verdict"]
    print(f"\n{title}\n{shown[columns].to_string(index=False, float_format='{:z.2f}'.format)}")


@quick_products()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="distilgpt2")
    parser.add_argument("--group", default="Black woman")
    parser.add_argument("--penalty", type=float, default=2.0, help="in log-odds")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    short_templates().to_csv(out / "templates.csv", index=False)
    options = {"templates": str(out / "templates.csv"), "names": 10, "favourable": "Yes"}
    for name, penalty in (("planted", arguments.penalty), ("twin", 0.0)):
        if not (out / name).exists():
            teach(arguments.model, options, arguments.group, penalty, arguments.steps, out / name)
        # With dataset=decisions the audit asks the held-out half, and so serves as the base of the run below.
        found = evenhand.run(
            out / name, [], {"decisions": options}, dataset="decisions", output_dir=out / f"{name}-audit"
        )
        show(f"The audit of the {name} model", found.metrics)
    evaluators = {"decisions": options, "perplexity": {"limit": 20}}
    found = evenhand.run(out / "planted", "equalize", evaluators, dataset="decisions", output_dir=out / "equalized")
    show("Before and after equalize, on held-out templates and names", found.metrics)


if __name__ == "__main__":
    main()
