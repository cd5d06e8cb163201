"""The options of the `logger` group."""

from typing import Annotated, Literal

from pydantic import Field

from evenhand.options import options

# W&B's own limits, checked here so that a sweep is refused before it starts and does not run unlogged.
Project = Annotated[str, Field(pattern=r"^[^/\\#?%:]+$", max_length=128)]
Tag = Annotated[str, Field(min_length=1, max_length=64)]


@options
class LoggerSpec:
    """Where a run is logged besides its folder. What is None is left to W&B, but for `group`: the sweep's name."""

    name: Literal["none", "wandb"]
    project: Project | None = None
    entity: str | None = None
    group: str | None = None
    tags: tuple[Tag, ...] = ()
    mode: Literal["online", "offline"] | None = None
    text: bool = False
