"""`evenhand report`."""

import argparse
from pathlib import Path

from evenhand.cli.interrupt import quit_on_interrupt
from evenhand.cli.terminal import say
from evenhand.errors import ConfigError


def report_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="evenhand report", description="Write one report over any run folders.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run, or a folder with runs below it")
    parser.add_argument("--baseline", metavar="RUN[:STAGE]", help="also compare with this stage (default: its last)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: DIR/report for one DIR, else ./report")
    parsed = parser.parse_intermixed_args(arguments)
    for folder in parsed.folders:
        if not folder.is_dir():
            raise ConfigError(f"{folder} is not a folder. Name a run's folder, or one with runs below it.")

    with quit_on_interrupt():
        from evenhand.report import write_comparison  # loads pandas, which --help does not need

    alone = len({folder.resolve() for folder in parsed.folders}) == 1
    out = parsed.out or (parsed.folders[0] if alone else Path()) / "report"
    say(f"Report: {write_comparison(parsed.folders, out, parsed.baseline)}")
