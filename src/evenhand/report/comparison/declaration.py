"""How an experiment declares a paper's table."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import Field

from evenhand.errors import ConfigError, suggest
from evenhand.options import instantiate, options
from evenhand.report.comparison.labels import flatten

FIGURE_KEYS = ("stage", "evaluator", "metric", "group", "subset")
CONFIG_GROUPS = ("model", "dataset", "corpus", "method", "evaluator")

Selector = dict[str, Any]
Axis = Annotated[dict[str, Selector], Field(min_length=1)]


@options
class PaperTable:
    """A cell holds the figure that matches `where`, its row's selector and its column's."""

    title: str
    rows: Axis
    columns: Axis
    where: Selector = field(default_factory=dict)
    show: Literal["value", "delta"] = "value"
    source: str = ""
    published_model: str = ""
    published_protocol: str = ""
    published: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def selector(self, row: str, column: str) -> Selector:
        return flatten(self.where) | flatten(self.rows[row]) | flatten(self.columns[column])


def check_tables(tables: Mapping[str, Any] | None) -> None:
    """Raises `ConfigError` if a declaration cannot be drawn."""
    for name, values in (tables or {}).items():
        read_table(name, values)


def read_table(name: str, values: Any) -> PaperTable:
    where = f"tables.{name}"
    if not re.fullmatch(r"\w[\w-]*", str(name), re.ASCII):
        raise ConfigError(f"{where}: a table's name becomes a file's. Use letters, digits, - and _.")
    if not isinstance(values, Mapping):
        raise ConfigError(f"{where} is not a table's declaration. Give it a title, rows and columns.")
    table = instantiate(PaperTable, _text_keys(values), where)
    _check_keys(table.where, f"{where}.where")
    for axis, selectors in (("rows", table.rows), ("columns", table.columns)):
        for label, selector in selectors.items():
            _check_keys(selector, f"{where}.{axis}.{label}")
    for row in table.rows:
        for column in table.columns:
            _check_cell(table, row, column, f"{where}, row {row}, column {column}")
    _check_published(table, where)
    return table


def _text_keys(value: Any) -> Any:
    """Turn every key into text. YAML reads a label such as 6 as a number, and `run.json` stores it as text."""
    return {str(key): _text_keys(each) for key, each in value.items()} if isinstance(value, Mapping) else value


def _check_keys(selector: Selector, where: str) -> None:
    for key in flatten(selector):
        group, _, option = key.partition(".")
        if key not in (*FIGURE_KEYS, "seed") and not (group in CONFIG_GROUPS and option):
            known = [*FIGURE_KEYS, "seed", "model.name", "dataset.name", "corpus.name", "method.NAME.OPTION"]
            raise ConfigError(f"{where} cannot select by {key}. {suggest(key, [*known, 'evaluator.NAME.OPTION'])}")


def _check_cell(table: PaperTable, row: str, column: str, where: str) -> None:
    selector = table.selector(row, column)
    for part in (table.where, table.rows[row]):
        for key, value in flatten(part).items():
            if selector[key] != value:
                raise ConfigError(f"{where}: {key} is both {value} and {selector[key]}. Select it in one place.")
    if "metric" not in selector:
        raise ConfigError(f"{where} selects no metric. Add one to where, to the row or to the column.")


def _check_published(table: PaperTable, where: str) -> None:
    for option in ("source", "published_model", "published_protocol"):
        if table.published and not getattr(table, option):
            raise ConfigError(f"{where}.{option} is missing. Published figures are shown only with this label.")
    for row, figures in table.published.items():
        if row not in table.rows:
            raise ConfigError(f"{where}.published has the row {row}, and rows does not. {suggest(row, table.rows)}")
        for column in figures:
            if column not in table.columns:
                raise ConfigError(
                    f"{where}.published.{row} has the column {column}, and columns does not. "
                    + suggest(column, table.columns)
                )
