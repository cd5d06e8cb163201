"""Pages, plots and tables, made from run folders alone."""

from evenhand.report.card import model_card
from evenhand.report.terminal import closing_table
from evenhand.results.folder import RunFolder

__all__ = ["closing_table", "model_card", "write_report"]


def write_report(folder: RunFolder) -> None:
    """Write `report.html`: one file, with no script and no network request."""
    # Imported late: matplotlib is slow to load, and the terminal has no need of it.
    from evenhand.report.run_page import write_run_page

    write_run_page(folder)
