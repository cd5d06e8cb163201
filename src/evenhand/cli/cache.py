"""`evenhand cache`."""

import argparse
import os

from evenhand.cli.terminal import aligned, say, size

MEANINGS = {
    "weights": "what each method changed",
    "statistics": "key statistics for editing",
    "scratch": "partial work of unfinished steps",
    "runs": "whole runs, from which a repeated command is copied",
    "tables": "degrees of bias, sampled text and the like",
    "stages": "each method's tables",
    "items": "the rows behind the figures",
}


def cache_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="evenhand cache", description="Show the cache, or prune it.")
    parser.add_argument("action", nargs="?", choices=["show", "prune"], default="show")
    parser.add_argument(
        "--keep-gb", type=float, help="prune to this size; by default, drop only weights and statistics"
    )
    parser.add_argument("--cache-dir", default=os.environ.get("EVENHAND_CACHE"))
    parsed = parser.parse_args([f"--cache-dir={a[10:]}" if a.startswith("cache_dir=") else a for a in arguments])
    if parsed.keep_gb is not None and (parsed.action != "prune" or not parsed.keep_gb >= 0):
        parser.error("--keep-gb goes with prune, and is 0 or more")

    from evenhand.pipeline.settings import cache_root
    from evenhand.results.cache import KINDS, Cache

    cache = Cache(cache_root(parsed.cache_dir), float("inf"))
    if parsed.action == "prune":
        evicted = cache.prune(0, KINDS[:2]) if parsed.keep_gb is None else cache.prune(parsed.keep_gb * 1e9)
        say(f"Removed {len(evicted)} entries, {size(sum(entry.size for entry in evicted))}.")
    entries = cache.entries()
    say(f"{cache.root}: {size(sum(entry.size for entry in entries))}")
    sizes = {kind: [entry.size for entry in entries if entry.kind == kind] for kind in KINDS}
    rows = [(f"  {kind}", len(each), size(sum(each)), MEANINGS[kind]) for kind, each in sizes.items()]
    say(*aligned(rows, right=(1, 2)), sep="\n")
