"""The top level of a run's config."""

from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import PositiveFloat

from evenhand.options import options
from evenhand.results.cache import Cache


@options
class Settings:
    model: dict[str, Any]
    dataset: dict[str, Any]
    corpus: dict[str, Any]
    method: dict[str, dict[str, Any]] | None = None
    evaluator: dict[str, dict[str, Any]] | None = None
    seed: int
    data_dir: str | None
    cache_dir: str | None
    cache_limit_gb: PositiveFloat
    save_model: bool | Literal["auto"]
    gate: bool = False  # a config from elsewhere need not have it
    fail_fast: bool = False
    pick_evaluators: bool = False
    left_out: dict[str, str] | None = None  # filled in by the plan: the evaluators that were not picked, and why
    show_table: bool = False
    dry_run: bool
    skip_unavailable: bool
    logger: dict[str, Any]
    cluster: dict[str, Any] | None = None
    tables: dict[str, Any]

    @property
    def cache(self) -> Cache:
        return Cache(cache_root(self.cache_dir), self.cache_limit_gb * 1e9)


def cache_root(cache_dir: str | None) -> Path:
    return (Path(cache_dir) if cache_dir else platformdirs.user_cache_path("evenhand")).expanduser().resolve()
