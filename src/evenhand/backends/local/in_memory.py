"""A caller's own model as the start of a run."""

import logging
import uuid
from dataclasses import replace
from functools import cached_property

from evenhand.backends.local.attachments import hooks
from evenhand.backends.local.checkpoint import name_of
from evenhand.backends.local.identity import identify
from evenhand.backends.local.model import Model
from evenhand.backends.local.tokenizer_checks import check_round_trip
from evenhand.models import ModelSpec
from evenhand.models.source import Identity, Source
from evenhand.models.spec import check_device_kind
from evenhand.results.sources import source_of_network
from evenhand.support.hashing import digest

log = logging.getLogger(__name__)


class InMemory(Source):
    has_weights = True

    def __init__(self, spec: ModelSpec, model: Model) -> None:
        check_device_kind(model.device.type)
        check_round_trip(model.tokenizer, "The tokenizer")
        self.spec = spec
        self.model = model
        self.info = replace(model.info, lacks=model.lacking())
        self.name_or_path = model.network.name_or_path or "a model in memory"
        self.device_type, self.device_name, self.dtype = model.device.type, name_of(model.device), model.dtype
        # What a hook does cannot be hashed, so a run with one shares no result with any other.
        self.nonce = ""
        if hooked := hooks(model.network):
            self.nonce = uuid.uuid4().hex
            log.warning(
                "The model has %d hook(s), the first on %s, so nothing comes from the cache. A saved model lacks them.",
                *(len(hooked), hooked[0]),
            )

    @cached_property
    def identity(self) -> Identity:
        return identify(self.model)

    def stamp(self) -> str:
        return digest(self.identity.fingerprint, self.nonce)

    def companions(self) -> str:
        return digest(self.nonce, source_of_network(map(type, self.model.network.modules())))

    def is_unchanged_since(self, time: float, fingerprint: str | None) -> bool:
        return self.identity.is_recorded_as(fingerprint)

    def load(self) -> Model:
        return self.model
