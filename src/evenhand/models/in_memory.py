"""A caller's own model as the start of a run."""

import logging
import uuid
from dataclasses import replace
from functools import cached_property

from evenhand.models.attachments import hooks
from evenhand.models.checkpoint import ModelSpec
from evenhand.models.identity import Identity, identify
from evenhand.models.model import Model
from evenhand.models.tokenizer_checks import check_round_trip
from evenhand.support.hashing import digest

log = logging.getLogger(__name__)


class InMemory:
    """Stands where a `Checkpoint` would."""

    revision = None
    download_bytes = 0

    def __init__(self, spec: ModelSpec, model: Model) -> None:
        check_round_trip(model.tokenizer, "The tokenizer")
        self.spec = spec
        self.model = model
        self.info = replace(model.info, lacks=model.lacking())
        self.name_or_path = model.network.name_or_path or "a model in memory"
        self.device = model.device
        self.dtype = model.dtype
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

    def check_device(self) -> None:
        """It is on one already."""

    def load(self) -> Model:
        return self.model
