"""Pages, plots and tables, made from run folders alone."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.report.card import model_card
from evenhand.report.comparison.declaration import check_tables
from evenhand.report.conclusion import conclude, conclusion_of
from evenhand.report.page import renew_report
from evenhand.report.summary import write_summaries
from evenhand.report.terminal import closing_lines, closing_table
from evenhand.results.folder import RunFolder

__all__ = [
    "check_tables",
    "closing_lines",
    "closing_table",
    "conclude",
    "conclusion_of",
    "model_card",
    "renew_report",
    "write_comparison",
    "write_report",
    "write_summaries",
]


def write_report(folder: RunFolder) -> None:
    """Write `report.html`: one file, with no script and no network request."""
    # Imported late: matplotlib is slow to load, and the terminal has no need of it.
    from evenhand.report.run_page import write_run_page

    write_run_page(folder)


def write_comparison(folders: Sequence[str | Path], out: str | Path, baseline: str | None = None) -> Path:
    """Write a page, tables and plots over all runs in or below `folders`, and return the page's path.

    `baseline` is RUN or RUN:STAGE, a stored stage with which every other is also compared.
    """
    from evenhand.report.comparison.page import write_comparison_page

    return write_comparison_page([Path(each) for each in folders], Path(out), baseline)
