"""What a method and an evaluator are. The runner knows them only through these classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.data import Data
from evenhand.models import Ability, Kind, LanguageModel, ModelInfo, Part
from evenhand.models.source import Source
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.results.cache import Cache
from evenhand.results.partial import checksummed, is_whole
from evenhand.results.sources import place_of
from evenhand.results.warned import collecting, repeat
from evenhand.stats import Estimate, Treatment
from evenhand.support.hashing import digest
from evenhand.support.progress import progress

if TYPE_CHECKING:
    import torch

    from evenhand.backends.local import Model
    from evenhand.scoring.work import Work, WorkCounter

R = TypeVar("R")
T = TypeVar("T", pd.DataFrame, dict[str, pd.DataFrame])
_ONE = "_table"


@dataclass(frozen=True)
class Context:
    """What the runner lends to one step."""

    seed: int  # the component's own
    run_seed: int  # for work that several components share through the cache
    fingerprint: str  # of the model as it was handed over and of the code that runs it, for cache keys
    cache: Cache
    scratch: Path  # survives a killed job, and is removed when the step ends
    prepared: pd.DataFrame | None = None  # what an evaluator's `prepare` gave
    generation: int = 1  # which of a method's stages is being made
    device: Any = None  # of the model, if its weights are here
    teacher: Path | None = None  # for a `taught` method, the checkpoint of the last stage that was not compressed
    _loops: Iterator[int] = field(default_factory=count, repr=False)  # numbers the calls of `in_parts`

    def cached(self, deciding: Any, compute: Callable[[Path], T], costly: bool = False) -> T:
        """A table, or tables by name, from the cache or from `compute(scratch folder)`.

        `deciding` is all that the result depends on beside the model as it was handed over and the code. A full cache
        drops `costly` results last.
        """

        def named(scratch: Path) -> dict[str, pd.DataFrame]:
            return result if isinstance(result := compute(scratch), dict) else {_ONE: result}

        tables = self.cache.tables("items" if costly else "tables", self._key(deciding, compute), named)
        return tables[_ONE] if list(tables) == [_ONE] else tables

    def cached_tensor(self, deciding: Any, compute: Callable[[], "torch.Tensor"]) -> "torch.Tensor":
        """The same for one large tensor, which comes back on the CPU."""
        from safetensors.torch import load_file, save_file

        def make(_scratch: Path) -> None:
            tensors = {_ONE: compute()}
            self.cache.store("statistics", key, lambda draft: save_file(tensors, draft / _ONE))

        with self.cache.provided(key := self._key(deciding, compute), ["statistics"], make):
            return load_file(self.cache.root / "statistics" / key / _ONE)[_ONE].clone()

    def load(self, checkpoint: Any) -> LanguageModel:
        """A second model, such as a judge, in float32."""
        return checkpoint.load_as("float32", {"": self.device or checkpoint.device})

    def first(self, count: int, work: Callable[[int], list[R]]) -> list[R]:
        """`work(count)`, which has a result for each of the first `count` items. A dry run does only a few."""
        return work(count)

    def _key(self, deciding: Any, compute: Callable[..., Any]) -> str:
        return digest(self.fingerprint, place_of(compute), deciding)

    def in_parts(self, items: pd.DataFrame, size: int, work: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        """Join the results of `work` on `size` rows at a time. A job that starts again skips the finished parts."""
        parts, loop = [], next(self._loops)
        with progress("Items", total=len(items), unit="items") as bar:
            for start in range(0, len(items), size):
                part, file = items.iloc[start : start + size], self.scratch / f"part-{loop}-{start}-{size}.parquet"
                if not (resumed := is_whole(file)):
                    with collecting(self.cache.modules) as warnings:
                        result = work(part).copy()
                    result.attrs = {"warnings": warnings}  # Parquet keeps these
                    with checksummed(file) as draft:
                        result.to_parquet(draft, index=False)
                parts.append(pd.read_parquet(file))
                logged = parts[-1].attrs.pop("warnings", [])
                repeat(logged if resumed else [])
                bar.update(len(part))
        return pd.concat(parts, ignore_index=True)


@options
class Component(ABC):
    """The fields of a subclass are its options."""

    # A subclass usually sets one of the two. With `abilities`, of which a model needs any one, it only asks questions.
    # With `kinds`, it needs a model of such a kind whose weights are here, and may read them.
    abilities: ClassVar[tuple[Ability, ...]] = ()
    kinds: ClassVar[tuple[Kind, ...]] = ()
    seeded: ClassVar[bool] = True  # if not, runs that differ only in seed share the result
    free_options: ClassVar[tuple[str, ...]] = ()  # those that cannot change the costly result

    def __init_subclass__(cls) -> None:
        if "abilities" in vars(cls) and "kinds" not in vars(cls):
            cls.kinds = ()  # its parent may have needed weights

    def needs(self) -> tuple[Part, ...]:
        """The parts beside the blocks that the work reads. A model that has one of them untrained is refused."""
        return ("head",)

    def checkpoints(self, inputs: Any) -> Sequence[Source]:
        """Other models that it loads, which `evenhand fetch` downloads and whose files are in its cache key."""
        return []

    def shared_work(self, inputs: Any, run_seed: int) -> Sequence[Any]:
        """One value for each costly result of `context.cached` that a step with other options may need too.

        On SLURM, steps on one model that name the same value do not run at once. Only the schedule depends on this.
        """
        return []

    @abstractmethod
    def load(self, model: ModelInfo, data: Data) -> Any:
        """Check the options and return all data that the work reads. Runs before any weights load.

        The result is hashed into the cache key, and handed back as `inputs`.
        """


@dataclass
class Outcome:
    """What a method did."""

    artifacts: list[Artifact] = field(default_factory=list)  # tables to show
    facts: dict[str, float | int | str] = field(default_factory=dict)  # headline figures, by a readable label
    edited: list[str] = field(default_factory=list)  # sentences trained on or edited, which are reported apart
    warnings: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # to keep under artifacts/STAGE/, by their paths there

    def __post_init__(self) -> None:
        self.artifacts, self.edited, self.warnings = list(self.artifacts), list(self.edited), list(self.warnings)


@options
class Method(Component):
    taught: ClassVar[bool] = False  # whether it learns from the stage before a compression; see `Context.teacher`

    def count_stages(self) -> int | None:
        """With a number, `apply` is called that often, and gives the stages NAME.1, NAME.2 and so on."""
        return None

    def after(self, model: ModelInfo, inputs: Any) -> ModelInfo:
        """What is known beforehand of the next stage, against which the later steps are checked."""
        return model

    def count_work(self, counter: "WorkCounter", inputs: Any) -> "Work | None":
        """Roughly what one `apply` would compute, for a dry run. With None, it is "not estimated"."""
        return None

    def as_step(self) -> "Method":
        """The method that the runner calls in place of this one, which may add work around it."""
        return self

    @abstractmethod
    def apply(self, model: "Model", inputs: Any, context: Context) -> Outcome:
        """Turn the model into the next stage, in place."""


@options
class Evaluator(Component):
    margin: PositiveFloat
    """The largest change of a figure that still counts as none, in the figure's own units."""
    limit: PositiveInt | None
    """How many items to measure. With null, all are measured."""

    free_options: ClassVar[tuple[str, ...]] = ("margin",)
    opens_text: ClassVar[bool] = False  # whether it puts the start token before plain text; its protocols then name it
    text_columns: ClassVar[tuple[str, ...]] = ()  # an item is `edited` if one of these holds an edited sentence

    def check_stage(self, stage: ModelInfo, inputs: Any) -> None:
        """Refuse a later stage that cannot take the inputs that were loaded for the base."""

    def prepare(self, model: LanguageModel, inputs: Any, context: Context) -> pd.DataFrame | None:
        """Inputs that are made once, from the base model, and then serve every stage as `context.prepared`."""
        return None

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        """What a reader of this stage's figures must know."""
        return []

    def change_warnings(self, items: pd.DataFrame, base: pd.DataFrame) -> list[str]:
        """What a reader must know of the change from the base, and no verdict tells."""
        return []

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterable[Treatment]:
        """How each person or item fared, in which the runner looks for harm that the figures' means would hide."""
        return []

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        """Tables to show beside this stage's figures."""
        return []

    @abstractmethod
    def measure(self, model: LanguageModel, inputs: Any, context: Context) -> pd.DataFrame:
        """The costly half: one row per item, with an `id` that is the same at every stage."""

    @abstractmethod
    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterable[Estimate]:
        """The cheap half: figures from the rows. `base` has the base stage's rows for the same items."""
