"""The command line, and the only place that knows Hydra."""

from evenhand.cli.main import main

__all__ = ["main"]
