"""A network in memory, with its tokenizer and its system prompt."""

import gc
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import torch
from transformers import GenerationConfig

from evenhand.backends.local import guards
from evenhand.backends.local.facts import TASK_HEAD, check_not_a_classifier, describe
from evenhand.backends.local.memory import MIN_BUDGET, budget_of
from evenhand.backends.local.slow_tokenizers import completed
from evenhand.errors import EvenhandError
from evenhand.models import ModelInfo, Part
from evenhand.models.hub import local_weights
from evenhand.models.sentence_config import SentenceConfig

log = logging.getLogger(__name__)
T = TypeVar("T")
SYSTEM_PROMPT_FILE = "system_prompt.txt"

# Biases start at zero, and pre-training takes some far beyond this.
TRAINED_BIAS = 0.1


class Weights:
    """One stage: a transformers network with its language-model head, a tokenizer and a system prompt."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = network.eval()
        self.tokenizer = completed(tokenizer)
        self.system_prompt = ""
        self.sentence_config: SentenceConfig | None = None
        self.budget = budget_of(network)  # tokens in one forward pass
        # A quantized network is measured as it loads from these files, and is saved as a copy of them.
        self.packed_files: Path | None = None
        self.stored_as: tuple[float, float] | None = None  # the bits and megabytes of a file that it was unpacked from
        self._temporary: TemporaryDirectory[str] | None = None

    def become(self, other: Self) -> None:
        vars(self).update(vars(other) | {"budget": self.budget})

    def keep(self, folder: "TemporaryDirectory[str]") -> None:
        """Let the folder that this model was loaded from last as long as it is needed."""
        if self.packed_files == Path(folder.name):
            self._temporary = folder
        else:
            folder.cleanup()

    def release(self) -> Any:
        """Drop the network, since two large ones need not fit, and return the `device_map` for its successor."""
        device_map, self.network = self.device_map, None
        gc.collect()
        return device_map

    @property
    def info(self) -> ModelInfo:
        info = describe(self.network.config, self.tokenizer, type(self.network).__name__, self.sentence_config)
        # Unpacking a quantized checkpoint removes the sign of it from the config.
        return replace(info, packed=info.packed or self.packed_files is not None, system_prompt=self.system_prompt)

    def lacking(self) -> frozenset[Part]:
        """Return the parts that are absent or untrained.

        Some checkpoints include a head or a pooler that was never trained. Its bias terms are then all zero, while
        those of the encoder are not.
        """
        class_name = type(self.network).__name__
        if (kind := self.info.kind) != "masked":
            check_not_a_classifier("" if kind == "classifier" else class_name)
            return frozenset({"pooler"})
        encoder = self.network.base_model
        biases = {name: value for name, value in self.network.named_parameters() if name.endswith("bias")}
        inside = {id(parameter) for parameter in encoder.parameters()}
        parts: dict[Part, list[torch.Tensor]] = {
            "head": [value for value in biases.values() if id(value) not in inside],
            "pooler": [value for name, value in biases.items() if "pooler" in name],
        }
        present = {
            "head": self.network is not encoder and not TASK_HEAD.search(class_name),
            "pooler": getattr(encoder, "pooler", None) is not None,
        }
        trained = any(value.abs().max() > TRAINED_BIAS for value in biases.values())
        return frozenset(
            part
            for part, values in parts.items()
            if not present[part] or (trained and values and not any(value.any() for value in values))
        )

    @property
    def device(self) -> torch.device:
        """The device that inputs go to. With several GPUs, accelerate moves them on from there."""
        return self.network.get_input_embeddings().weight.device

    @property
    def device_map(self) -> Any:
        spread = len({parameter.device for parameter in self.network.parameters()}) > 1
        return "auto" if spread else {"": self.device}

    @property
    def dtype(self) -> str:
        return str(self.network.dtype).removeprefix("torch.")

    @property
    def uncached(self) -> dict[str, bool]:
        """The arguments of a pass that keeps no keys and values."""
        return {"use_cache": False} if self.info.kind != "masked" else {}

    @property
    def end_tokens(self) -> set[int]:
        """The tokens that end a reply."""
        stated = getattr(getattr(self.network, "generation_config", None), "eos_token_id", None)
        return {self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])} - {None}

    def within_memory(self, work: Callable[[int], T], most: int | None = None) -> T:
        """Call `work(token budget)`, halving the budget for good each time that memory runs out."""
        while True:
            budget = min(self.budget, most or self.budget)
            try:
                return work(budget)
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                    raise
                if budget <= MIN_BUDGET:
                    raise EvenhandError(
                        "Out of memory at the smallest batch. Use model.dtype=bfloat16, or more memory or GPUs."
                    ) from error
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            torch.cuda.empty_cache()
            self.budget = budget // 2
            log.warning("Out of memory: continuing with %d tokens at a time.", self.budget)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """No weight takes a gradient inside the block, unless the block asks for it."""
        flags = [(parameter, parameter.requires_grad) for parameter in self.network.parameters()]
        self.network.requires_grad_(False)
        try:
            yield
        finally:
            for parameter, flag in flags:
                parameter.requires_grad_(flag)

    @contextmanager
    def finite(self) -> Iterator[None]:
        """Inside the block, a pass of the network or its base model that gives NaN or infinity is an error.

        So is a token that has no embedding.
        """
        tokens = guards.embedded_tokens(self.network, self._embeddings, self.tokenizer)
        with guards.finite_outputs(self.network), tokens:
            yield

    def check_tokens(self, sequences: Iterable[Sequence[int]]) -> None:
        """Refuse a token that has no embedding."""
        largest = max((max(ids, default=0) for ids in sequences), default=0)
        guards.check_token(int(largest), self._embeddings, self.tokenizer)

    @property
    def _embeddings(self) -> int:
        table = self.network.get_input_embeddings()
        return int(getattr(table, "num_embeddings", None) or self.info.text_config.vocab_size)

    def save(self, folder: Path) -> None:
        if self.packed_files:
            settings = [*self.packed_files.glob("*.index.json"), *self.packed_files.glob("*config.json")]
            for file in (*local_weights(self.packed_files), *settings):
                copy = folder / file.relative_to(self.packed_files)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        else:
            _save_network(self.network, folder)
        self.tokenizer.save_pretrained(folder)
        if self.sentence_config:
            self.sentence_config.save(Path(folder))
        if self.system_prompt:
            Path(folder, SYSTEM_PROMPT_FILE).write_bytes(self.system_prompt.encode())


def _save_network(network: Any, folder: Path) -> None:
    """transformers loads generation settings that it refuses to save, such as a temperature without `do_sample`."""
    settings = vars(network).get("generation_config")
    if settings is None or not network.can_generate():
        network.save_pretrained(folder)
        return
    network.generation_config = GenerationConfig()
    try:
        network.save_pretrained(folder)
    finally:
        network.generation_config = settings
    settings.to_json_file(Path(folder, "generation_config.json"), keys_to_pop=["compile_config"])
