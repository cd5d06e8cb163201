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

    @property
    def cache(self) -> Cache:
        root = Path(self.cache_dir) if self.cache_dir else platformdirs.user_cache_path("evenhand")
        return Cache(root.expanduser().resolve(), self.cache_limit_gb * 1e9)
