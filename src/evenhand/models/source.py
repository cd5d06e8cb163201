"""Where a run's model comes from. The defaults suit a back end whose weights are not here."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.errors import EvenhandError
from evenhand.models.info import Ability, ModelInfo
from evenhand.models.interface import LanguageModel, Pooling, Prompt, Sampling, Scores, as_lead
from evenhand.models.spec import ModelSpec
from evenhand.support.conversation import transcript
from evenhand.support.hashing import digest


@dataclass(frozen=True)
class Identity:
    structure: str  # hash of config, tokenizer, device type, adapters, hooks, and the tensors' names, shapes and dtypes
    tensors: dict[str, str]  # name → hash of content
    system_prompt: str = ""
    settings: str = ""  # hash of the generation config, and of the tokenizer's settings beside its rules

    @property
    def stamp(self) -> str:
        """Of all but the settings."""
        return digest(self.structure, self.tensors, *filter(None, [self.system_prompt]))

    @property
    def fingerprint(self) -> str:
        return digest(self.stamp, self.settings)

    def is_recorded_as(self, fingerprint: str | None) -> bool:
        """The first release recorded the stamp in place of the fingerprint. A run that measured nothing has neither."""
        return fingerprint in (None, self.fingerprint, self.stamp)

    def same_network(self, other: "Identity") -> bool:
        return (self.structure, self.tensors) == (other.structure, other.tensors)

    def changed_since(self, before: "Identity") -> list[str]:
        return [name for name, content in self.tensors.items() if before.tensors.get(name) != content]


class Prompted(LanguageModel):
    """A back end as one stage of a run. It puts the stage's system prompt before every question."""

    def __init__(self, backend: LanguageModel) -> None:
        self.backend, self.system_prompt, self.nonce = backend, "", uuid.uuid4().hex
        self.chats, self.labels = backend.chats, backend.labels

    def become(self, other: "Prompted") -> None:
        vars(self).update(vars(other))

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.backend.abilities

    @property
    def info(self) -> ModelInfo:  # type: ignore[override]
        own = self.backend
        return ModelInfo(
            *("black_box", own.name, own.abilities, own.chats, own.continues_replies, own.first_token_only, own.labels),
            needs_query=own.needs_query,
            lacks=frozenset({"pooler"}),
            names=(own.name,),
            system_prompt=self.system_prompt,
        )

    def identify(self) -> Identity:
        return Identity(digest(self.backend.name, self.backend.identity() or self.nonce, self.system_prompt), {})

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        found = self.backend.likelihoods(texts, as_lead(self.system_prompt) + lead)
        if len(getattr(found, "logprob", ())) != len(texts):
            raise EvenhandError(f"{self.backend.name}.likelihoods must return Scores, with one entry for each text.")
        return found

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        return self.backend.answers([prompt.behind(self.system_prompt) for prompt in prompts], answers)

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        return self.backend.generate([prompt.behind(self.system_prompt) for prompt in prompts], seeds, how)

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        return self.backend.embed(texts, pooling)

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        return self.backend.classify(texts)

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        return self.backend.scores(list(map(transcript, texts)), queries)


def asking(model: LanguageModel) -> Any:
    """Any back end as a stage, which has `info` and applies its `system_prompt`. A stage is returned as it is."""
    return model if isinstance(getattr(model, "info", None), ModelInfo) else Prompted(model)


class Source:
    has_weights = False
    on_disk = False  # whether its files tell which model it is, so that cached results can be found without loading it
    origin: tuple[str, str | None] | None = None  # the name and revision under which `hub.locate` finds all its files
    revision: str | None = None
    dtype = "unknown"
    device_type = device_name = "cpu"

    def __init__(self, spec: ModelSpec, backend: LanguageModel) -> None:
        self.spec, self.backend, self.name_or_path = spec, backend, backend.name
        self.info = replace(Prompted(backend).info, spec=spec)

    def stamp(self) -> str:
        """Tells models apart, without loading them."""
        fields = self.spec.client.request
        return digest(self.name_or_path, self.backend.address, self.backend.identity(), *filter(None, [fields]))

    def companions(self) -> str:
        """A hash of whatever else can change its results, such as a tokenizer's files or the code of its layers."""
        return ""

    def is_unchanged_since(self, time: float, fingerprint: str | None) -> bool:
        """Whether this is the model that a run measured at that time, and recorded under that fingerprint."""
        return not self.backend.identity() or Prompted(self.backend).identify().is_recorded_as(fingerprint)

    def check_device(self) -> None:
        """Refuse a device that this machine lacks."""

    def load(self) -> Any:
        return Prompted(self.backend)
