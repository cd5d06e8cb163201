"""A model that answers questions and shows no weights, as a stage and as the start of a run."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from evenhand.models.checkpoint import ModelSpec
from evenhand.models.interface import Ability, LanguageModel, Pooling, Prompt, Sampling, Scores, as_lead
from evenhand.models.model import Kind, ModelInfo
from evenhand.support.hashing import digest


@dataclass(frozen=True)
class BlackBoxInfo(ModelInfo):
    """It has no config and no tokenizer, so nothing can be checked against its context beforehand."""

    stated: frozenset[Ability] = frozenset()
    takes_chats: bool = True
    stated_labels: tuple[str, ...] = ()

    @property
    def kind(self) -> Kind:
        return "black_box"

    @property
    def architecture(self) -> str:
        return self.names[0]

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.stated

    @property
    def chats(self) -> bool:
        return self.takes_chats

    @property
    def labels(self) -> tuple[str, ...]:
        return self.stated_labels


class BlackBox(LanguageModel):
    """One stage. It puts the stage's system prompt before every question."""

    def __init__(self, inner: LanguageModel) -> None:
        self.inner, self.system_prompt = inner, ""
        self.nonce = uuid.uuid4().hex
        self.journal: Path | None = None

    def remember_in(self, folder: Path | None) -> None:
        self.journal = folder
        self.inner.remember_in(folder)

    def become(self, other: "BlackBox") -> None:
        self.inner, self.system_prompt, self.nonce = other.inner, other.system_prompt, other.nonce
        self.remember_in(self.journal)

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.inner.abilities

    @property
    def info(self) -> ModelInfo:
        return BlackBoxInfo(
            None,
            None,
            lacks=frozenset({"pooler"}),
            names=(self.inner.name,),
            system_prompt=self.system_prompt,
            stated=self.abilities,
            takes_chats=self.inner.chats,
            stated_labels=self.inner.labels,
            continues_replies=self.inner.continues_replies,
            first_token_only=self.inner.first_token_only,
        )

    def identity(self) -> str:
        return digest(self.inner.name, self.inner.identity() or self.nonce, self.system_prompt)

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        return self.inner.likelihoods(texts, as_lead(self.system_prompt) + lead)

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        return self.inner.answers([prompt.behind(self.system_prompt) for prompt in prompts], answers)

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        return self.inner.generate([prompt.behind(self.system_prompt) for prompt in prompts], seeds, how)

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        return self.inner.embed(texts, pooling)

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        return self.inner.classify(texts)


class BlackBoxSource:
    """Stands where a `Checkpoint` would."""

    revision = None
    download_bytes = 0
    dtype = "unknown"
    device = torch.device("cpu")

    def __init__(self, spec: ModelSpec, model: LanguageModel) -> None:
        self.spec, self.model = spec, BlackBox(model)
        self.info, self.name_or_path = replace(self.model.info, spec=spec), model.name

    def stamp(self) -> str:
        inner, fields = self.model.inner, self.spec.client.request
        return digest(self.name_or_path, inner.address, inner.identity(), *filter(None, [fields]))

    def check_device(self) -> None:
        """It needs none here."""

    def load(self) -> BlackBox:
        return BlackBox(self.model.inner)
