"""Writes docs/reference/options.md from the options' docstrings and the defaults in conf/."""

import argparse
from pathlib import Path

from evenhand.cli.reference import Option, options_of
from evenhand.support.presets import choices, summary

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "options.md"
OPENING = """\
<!-- Made by `make docs` from the docstrings under the options' fields. Edit those, and not this file. -->
# Options

```sh
evenhand list btbr                          # prints the same text for one choice
evenhand method=btbr method.btbr.k=10       # sets an option
```

This page lists the options of the [model and data](#model-and-data), of every [method](#methods) and of every
[evaluator](#evaluators). The other keys are in [usage](usage.md#top-level-keys), and
[verdicts](../concepts/verdicts.md) explains how margins and budgets are used.
Where a `limit` takes a subsample, the choice does not depend on `seed`."""
SHOWN = {"model": "smollm2_135m", "dataset": "starter", "corpus": "auto"}  # all choices of these have the same options


def row(option: Option) -> str:
    default = "" if option.default is None else f"`{option.default}`"
    allowed = ", ".join(f"`{value}`" for value in option.allowed)
    cells = (f"`{option.key}`", default, allowed, option.meaning.replace("|", r"\|"))
    return f"| {' | '.join(cells)} |"


def table(options: list[Option]) -> str:
    if not options:
        return "It has no options."
    return "\n".join(["| Option | Default | Values | Meaning |", "|---|---|---|---|", *map(row, options)])


def page() -> str:
    shared = [option for group, name in SHOWN.items() for option in options_of(group, choices(group)[name])]
    parts = [OPENING, "## Model and data", table(shared)]
    for group in ("method", "evaluator"):
        parts.append(f"## {group.title()}s")
        for name, file in choices(group).items():
            parts += [f"### `{name}`", f"{summary(file)}.", table(options_of(group, file))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(page(), encoding="utf-8")
