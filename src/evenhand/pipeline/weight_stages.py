"""What the stages of a model with weights need beyond those of any other: they are hashed, checked and cached."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from evenhand.backends.local import Model
from evenhand.backends.local.attachments import hooks
from evenhand.backends.local.footprint import footprint
from evenhand.backends.local.identity import identify, restore_changes, save_changes
from evenhand.backends.local.scoring.rounding import NARROW, rounding_noise
from evenhand.component import Context, Method, Outcome
from evenhand.data.bias import PAIR
from evenhand.data.files import STARTER
from evenhand.data.table import read_table
from evenhand.errors import EvenhandError, MethodError
from evenhand.models.special_tokens import start_token
from evenhand.patches.cuda import without_cudnn_attention
from evenhand.patches.libraries import no_library_bars, quiet_libraries
from evenhand.patches.products import quick_products
from evenhand.pipeline.components import check_parts
from evenhand.pipeline.plan import Step
from evenhand.pipeline.stage_cache import Stage
from evenhand.pipeline.stages import Stages
from evenhand.results.record import Footprint, StageRecord

ROUNDING_PAIRS = 24


class WeightStages(Stages):
    model: Model
    teacher: "TemporaryDirectory[str] | None" = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with quick_products(), without_cudnn_attention(), quiet_libraries(), no_library_bars():
                yield
        finally:
            if self.teacher:
                self.teacher.cleanup()

    def get(self, step: Step[Method] | None) -> Stage:
        stage = super().get(step)
        if stage.model and (step is None or step.replaces):
            loaded = replace(self.model.info, lacks=self.model.lacking())
            for later in self.plan.steps_after(step):
                check_parts(later.name, later.chosen, loaded)
        return stage

    def _load(self, computing: Callable[[], None]) -> Stage:
        stage = super()._load(computing)
        stage.record.rounding_noise = _rounding_noise(self.model)
        self.cache.note_base(stage)
        return stage

    def _advance(self, step: Step[Method], computing: Callable[[], None], scratch: Path = Path()) -> Stage:
        model, before = self.model, self.identity

        def restore(folder: Path) -> None:
            restore_changes(model, folder)
            self._note(step)

        def save(folder: Path) -> None:
            save_changes(model, before, self.identity, folder)

        if step.keeps_teacher:
            self.teacher = TemporaryDirectory()
            model.save(Path(self.teacher.name))
        self.storage = model.packed_files, model.stored_as
        stage = self.cache.stage(step, before.fingerprint, partial(super()._advance, step, computing), save, restore)
        stage.record.fingerprint = self.identity.fingerprint  # figures go under the weights that are really there
        return stage

    def _apply(self, step: Step[Method], context: Context) -> Outcome:
        hooked = Counter(hooks(self.model.network))
        outcome = super()._apply(step, replace(context, teacher=Path(self.teacher.name) if self.teacher else None))
        if left := list(Counter(hooks(self.model.network)) - hooked):
            raise MethodError(
                f"method.{step.name} left a hook on {left[0]}, which can be neither cached nor saved. "
                "Make the change in the weights, and remove the hook."
            )
        return outcome

    def _note(self, step: Step[Method] | None) -> None:
        model, identity = self.model, identify(self.model)
        if step and not identity.same_network(self.identity):  # the files that it came from no longer hold it
            files, stored_as = self.storage
            model.packed_files = None if model.packed_files == files else model.packed_files
            model.stored_as = None if model.stored_as is stored_as else model.stored_as
        self.identity = identity

    def _ask(self, work: Callable[..., pd.DataFrame], inputs: Any, context: Context) -> pd.DataFrame:
        with self.model.finite():
            return work(self.model, inputs, replace(context, device=self.model.device))

    def _record(self, name: str, **more: Any) -> StageRecord:
        record, tokenizer = super()._record(name, **more), self.model.tokenizer
        sparsity, bits, megabytes = footprint(self.model)
        record.footprint = Footprint(sparsity=sparsity, bits=bits, megabytes=megabytes) if bits else None
        if self.model.info.kind == "causal":
            record.start_token = tokenizer.convert_ids_to_tokens(start_token(tokenizer))
            record.starts_with_bos = record.start_token == (tokenizer.bos_token or tokenizer.eos_token)
        return record


def _rounding_noise(model: Model) -> float | None:
    """None unless the model is causal, has plain 16-bit weights, and can score English sentences."""
    if model.info.kind != "causal" or model.info.packed or model.network.dtype not in NARROW:
        return None
    pairs = read_table(STARTER / "pairs.csv", [PAIR]).head(ROUNDING_PAIRS)
    try:
        return rounding_noise(model, *(pairs[side].tolist() for side in PAIR))
    except EvenhandError:  # the evaluators will say what is wrong, if it matters to them
        return None
