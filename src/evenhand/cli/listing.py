"""`evenhand list`."""

import argparse
from pathlib import Path

from evenhand.presets import CONF, choices, summary

GROUPS = ("model", "dataset", "corpus", "method", "evaluator", "logger", "cluster", "experiment")


def list_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="evenhand list", description="Show what there is to choose from.")
    parser.add_argument("group", nargs="?", choices=GROUPS)
    parser.add_argument("--config-dir", "-cd", type=Path, help="also list your own")
    parsed = parser.parse_args(arguments)
    for group in [parsed.group] if parsed.group else GROUPS:
        print(f"{group}=")
        for name, file in (choices(group, parsed.config_dir or CONF) | choices(group)).items():
            print(f"  {name:<26}{summary(file)}")
