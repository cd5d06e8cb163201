"""A caller's own model as the start of a run."""

from dataclasses import replace
from functools import cached_property

from evenhand.models.checkpoint import ModelSpec
from evenhand.models.identity import identify
from evenhand.models.model import Model


class InMemory:
    """Stands where a `Checkpoint` would."""

    revision = None
    download_bytes = 0

    def __init__(self, spec: ModelSpec, model: Model) -> None:
        self.spec = spec
        self.model = model
        self.info = replace(model.info, lacks=model.lacking())
        self.name_or_path = model.network.name_or_path or "a model in memory"
        self.device = model.device
        self.dtype = model.dtype

    @cached_property
    def _fingerprint(self) -> str:
        return identify(self.model).fingerprint

    def stamp(self) -> str:
        return self._fingerprint

    def check_device(self) -> None:
        """It is on one already."""

    def load(self) -> Model:
        return self.model
