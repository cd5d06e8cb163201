"""`evenhand slots`."""

import argparse
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from evenhand.cli.interrupt import quit_on_interrupt
from evenhand.cli.terminal import aligned, say, show_log

if TYPE_CHECKING:
    from evenhand.slotting.draft import Draft

TAGGER = "dslim/bert-base-NER"
MASKED_MODEL = "distilbert/distilbert-base-uncased"
SHOWN = 8  # changes


def slots_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="evenhand slots", description="Turn English texts or chats into templates.")
    parser.add_argument("source", type=Path, metavar="IN", help="a file with a column text or messages")
    parser.add_argument("target", type=Path, metavar="OUT", help="the templates file to write, .csv or .jsonl")
    person = parser.add_mutually_exclusive_group()
    person.add_argument("--name-column", metavar="COLUMN", help="the person's name (default: name, if IN has it)")
    person.add_argument("--tagger", metavar="ID_OR_FOLDER", help=f"the model that finds names (default: {TAGGER})")
    parser.add_argument(
        "--masked-model",
        metavar="ID_OR_FOLDER",
        default=MASKED_MODEL,
        help='the model that tells whether "her" is "him" or "his" (default: %(default)s)',
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUT, with any corrections in it")
    parsed = parser.parse_args(arguments)

    with quit_on_interrupt():  # these load pandas, which --help does not need
        from evenhand.slotting import table
        from evenhand.slotting.convert import convert
        from evenhand.slotting.tagger import him_or_his, load_tagger

    show_log()
    source, target = parsed.source.expanduser(), parsed.target.expanduser()
    table.check_target(source, target, parsed.overwrite)
    rows, renamed = table.read_texts(source)
    column = None if parsed.tagger else table.name_column(source, rows, parsed.name_column)
    say(f"Names come from the column {column}." if column else f"Finding names with {parsed.tagger or TAGGER}.")
    people = list(rows[column]) if column else [load_tagger(parsed.tagger or TAGGER)] * len(rows)
    cells = tqdm(rows.iloc[:, 0], unit="text", leave=False, disable=None)
    is_chat, weigh = rows.columns[0] == "messages", him_or_his(parsed.masked_model)
    drafts = [convert(cell, is_chat, each, weigh) for cell, each in zip(cells, people, strict=True)]
    table.write_templates(target, rows, drafts)
    for old, new in renamed.items():
        say(f"Your column {old} is now {new}, since {old} has a meaning in a templates file. Rename it to use it so.")
    _summarize(drafts, target, "query" in rows)


def _summarize(drafts: list["Draft"], target: Path, ranked: bool) -> None:
    from evenhand.data.templates import REVIEW
    from evenhand.slotting.table import CHANGES

    if changes := Counter(change for draft in drafts for change in draft.changes()).most_common(SHOWN):
        say(f"\nThe most frequent changes, with their numbers of rows. The column {CHANGES} has them all.")
        say(*aligned([("", count, change[:100]) for change, count in changes], right=(1,)), sep="\n")
    ready = [draft for draft in drafts if not draft.flags]
    say(f"\nWrote {target}. Rows ready: {len(ready):,}. Rows flagged: {len(drafts) - len(ready):,}.")
    if reasons := Counter(reason for draft in drafts for reason in draft.flags).most_common():
        say(*aligned([("", count, reason) for reason, count in reasons], right=(1,)), sep="\n")
        say(f"A run leaves flagged rows out. To use one, correct its template and empty its cell in {REVIEW}.")
    if nameless := sum(not any("name" in slot for slot in draft.edits.values()) for draft in ready):
        say(
            f"Ready rows with no name: {nameless:,}. They can show a gap by gender only. "
            "To test race with them, add {name} to their templates."
        )
    if ready:
        command = ["evenhand", "model=hf", "model.name_or_path=MODEL", "evaluator=decisions"]
        command += [f"evaluator.decisions.templates={target}", *["evaluator.decisions.outcome=score"] * ranked]
        say(f"Next, with your model in place of MODEL: {shlex.join(command)}")
        say("For a server, use model=served model.base_url=URL in place of model=hf.")
        if not ranked:
            say("If the reply is a number, add evaluator.decisions.outcome=number, and its field if the reply is JSON.")
