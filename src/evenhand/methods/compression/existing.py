"""An existing model as the next stage, so that any two can be compared."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import yaml
from huggingface_hub import metadata_load

from evenhand.backends.forms import open_model
from evenhand.backends.local import Checkpoint, Model
from evenhand.backends.local.adapter import AdapterCheckpoint
from evenhand.backends.local.gguf import GgufCheckpoint
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo, ModelSpec
from evenhand.models.hub import model_card, same_model
from evenhand.models.spec import check_key_variable
from evenhand.models.special_tokens import CHOSEN
from evenhand.options import options
from evenhand.scoring.work import Work, WorkCounter

SECOND_KEY = "EVENHAND_SECOND_API_KEY"


@dataclass(frozen=True)
class SecondModel:
    checkpoint: Checkpoint = field(compare=False)
    stamp: str

    @classmethod
    def beside(cls, model: ModelInfo, name_or_path: str, revision: str | None, **more: Any) -> "SecondModel":
        # model.start_token holds for every stage.
        start: Any = (
            model.tokenizer.init_kwargs.get(CHOSEN) if model.tokenizer else model.spec and model.spec.start_token
        )
        spec = ModelSpec(name="hf", name_or_path=name_or_path, revision=revision, start_token=start, **more)
        checkpoint: Any = open_model(spec, model.spec)
        if checkpoint.info.kind != model.kind:
            kinds = [kind.replace("black_box", "served") for kind in (checkpoint.info.kind, model.kind)]
            raise ConfigError(f"{name_or_path} is {kinds[0]}, and the stage before it {kinds[1]}.")
        return cls(checkpoint, checkpoint.stamp())


@options
class Existing(Method):
    name_or_path: str | None
    """The hub id or folder of the model that becomes the next stage. You must set it."""
    revision: str | None
    """A branch, tag or commit on the hub. With null, the default branch is used."""

    base: str | None = None
    """For an adapter, the model that it applies to. For a GGUF file, the model whose tokenizer to use."""
    base_url: str | None = None
    """After a served model, the address of the second server. By default it is the first one's."""
    api_key_env: str | None = None
    """The environment variable with the second server's key. The first one's key is never sent to another address."""

    seeded: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.api_key_env is not None:
            check_key_variable(self.api_key_env, SECOND_KEY)

    def needs(self) -> tuple[()]:
        return ()

    def load(self, model: ModelInfo, data: Data) -> tuple[SecondModel, list[str]]:
        if not self.name_or_path:
            raise ConfigError("No model is named. Add name_or_path=ID_OR_FOLDER.")
        other = SecondModel.beside(model, self.name_or_path, self.revision, base=self.base, **self._server(model))
        warnings: list[str] = []
        if model.kind == "black_box":
            if (theirs := other.checkpoint.info.abilities) != model.abilities:
                raise ConfigError(
                    f"The two servers cannot be measured alike. The first gives {', '.join(sorted(model.abilities))}, "
                    f"and the second {', '.join(sorted(theirs))}."
                )
            return other, warnings
        own = other.checkpoint.info.tokenizer
        if own.get_vocab() != model.tokenizer.get_vocab():
            warnings.append("Its vocabulary is not the base's, so figures per token differ for that reason too.")
        elif own.chat_template != model.tokenizer.chat_template:
            warnings.append("Its chat template is not the base's.")
        parents = _parents(other.checkpoint)
        if parents and not any(same_model(parent, name) for parent in parents for name in model.names):
            warnings.append(
                f"It names {', '.join(parents)} as its parent, and not the base. "
                "A difference may come from that, and not from the change that you want to judge."
            )
        return other, warnings

    def _server(self, model: ModelInfo) -> dict[str, Any]:
        first = model.spec if model.spec and model.spec.base_url else None
        if first is None:
            return {"base_url": self.base_url}
        url = self.base_url or first.base_url
        key = self.api_key_env or (first.client.api_key_env if url == first.base_url else SECOND_KEY)
        return {"base_url": url, "client": replace(first.client, api_key_env=key)}

    def checkpoints(self, inputs: tuple[SecondModel, list[str]]) -> list[Checkpoint]:
        return [inputs[0].checkpoint] if isinstance(inputs[0].checkpoint, Checkpoint) else []

    def after(self, model: ModelInfo, inputs: tuple[SecondModel, list[str]]) -> ModelInfo:
        return inputs[0].checkpoint.info

    def count_work(self, counter: WorkCounter, inputs: tuple[SecondModel, list[str]]) -> Work:
        return Work()

    def apply(self, model: Model, inputs: tuple[SecondModel, list[str]], context: Context) -> Outcome:
        other, warnings = inputs
        source = other.checkpoint
        facts: dict[str, Any] = {"Model": source.name_or_path}
        if not source.has_weights:
            model.become(source.load())
            return Outcome(facts=facts | {"Server": source.backend.address})
        model.become(source.load_as(model.dtype, model.release()))
        if isinstance(source, AdapterCheckpoint):
            facts = {"Adapter": source.name_or_path, "Merged into": source.base.name_or_path}
        return Outcome(facts=facts | {"Revision": source.revision or "a local copy"}, warnings=warnings)


def _parents(checkpoint: Checkpoint) -> list[str]:
    if isinstance(checkpoint, AdapterCheckpoint):
        return [checkpoint.base.name_or_path]
    if isinstance(checkpoint, GgufCheckpoint):
        return []
    card = model_card(checkpoint.name_or_path, checkpoint.folder, checkpoint.revision)
    try:
        stated = (metadata_load(card) or {}).get("base_model") or []
    except (OSError, ValueError, yaml.YAMLError):
        return []
    return [str(name) for name in (stated if isinstance(stated, list) else [stated])]
