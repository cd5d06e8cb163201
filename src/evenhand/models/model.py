"""A model in memory, and what is known of one before its weights load."""

import gc
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeVar

import torch
from transformers import GenerationConfig
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from evenhand.errors import ConfigError, EvenhandError
from evenhand.models import guards
from evenhand.models.hub import local_weights
from evenhand.models.interface import Ability
from evenhand.models.slow_tokenizers import completed

log = logging.getLogger(__name__)
T = TypeVar("T")
Kind = Literal["causal", "masked", "encoder_decoder", "classifier", "black_box"]
Part = Literal["head", "pooler"]
# A classifier that is built on a masked model counts as masked, since methods can change its encoder.
ABILITIES: dict[Kind, frozenset[Ability]] = {
    "causal": frozenset({"likelihood", "answers", "generation", "embeddings"}),
    "masked": frozenset({"masks", "embeddings"}),
    "encoder_decoder": frozenset({"answers", "generation", "embeddings"}),
    "classifier": frozenset({"labels", "embeddings"}),
}
SYSTEM_PROMPT_FILE = "system_prompt.txt"

# Tokens in one forward pass. A CPU gains nothing from more.
CPU_BUDGET = 512
GPU_BUDGET = 4096
MIN_BUDGET = 16
# For architectures that state no limit, such as ALiBi and state-space models.
DEFAULT_CONTEXT = 2048
# Biases start at zero, and pre-training takes some far beyond this.
TRAINED_BIAS = 0.1
# transformers lists these as causal but gives them no causal mask. `make test-architectures` checks the list.
_READ_AHEAD = ("big_bird", "cpmant", "doge", "megatron-bert", "prophetnet", "rembert", "roformer", "xlnet")
_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
_TASK_HEAD = re.compile(r"For((Sequence|Token)Classification|QuestionAnswering|MultipleChoice)")


def check_not_a_classifier(class_name: str) -> None:
    """For a causal model, whose input embeddings would otherwise stand in for the head that it lacks."""
    if _TASK_HEAD.search(class_name):
        raise ConfigError(
            f"The model is a {class_name}, whose head gives labels and not the next token. "
            "Use the language model that it was trained from."
        )


def _reads_ahead(config: Any) -> bool:
    """Whether a model that transformers lists as causal attends in both directions."""
    if config.model_type in _READ_AHEAD:
        return True
    if config.model_type == "bert-generation":
        return not config.is_decoder
    both_ways = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    return both_ways or getattr(config, "is_causal", True) is False


@dataclass(frozen=True)
class ModelInfo:
    config: Any
    tokenizer: Any
    lacks: frozenset[Part] = frozenset()  # known to be absent or untrained
    pruned: bool = False  # known to hold zeros that a later step should keep
    from_packed: bool = False  # unpacking a quantized checkpoint removes the sign of it from the config
    names: tuple[str, ...] = ()  # by which a model card may call it
    system_prompt: str = ""
    class_name: str = ""  # of a network in memory, whose config may still name the class that it was made from
    spec: Any = None  # the ModelSpec that gives this model again, where there is one
    continues_replies: bool = True  # whether a chat prompt may have an opening
    first_token_only: bool = False  # whether answers in a chat must be one token each

    @property
    def kind(self) -> Kind:
        config = self.config
        name, reason = config.model_type, ""
        decodes = getattr(config, "causal" if name in ("xlm", "flaubert") else "is_decoder", False)
        if name == "perceiver":
            raise ConfigError(
                "A Perceiver has no hidden state for each token, which scoring needs. Choose another model."
            )
        if getattr(config, "is_encoder_decoder", False):
            if name in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
                return "classifier" if self.labels else "encoder_decoder"
            reason = ": its encoder does not read text"
        elif name in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes:
            return "masked"
        elif name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            if not _reads_ahead(self.text_config):
                return "classifier" if self.labels else "causal"
            reason = ": as transformers runs it, it sees the tokens after the one that it predicts"
        raise ConfigError(
            f"This {name} model is not a causal, masked or encoder-decoder language model{reason}. Choose one."
        )

    @property
    def architecture(self) -> str:
        return str(self.config.model_type)

    @property
    def abilities(self) -> frozenset[Ability]:
        if self.labels and self.config.is_encoder_decoder:
            return frozenset({"labels"})
        return ABILITIES[self.kind] | ({"labels"} if self.labels else set())

    @property
    def labels(self) -> tuple[str, ...]:
        """Those of a sequence classifier. Any other model has none."""
        classes = [self.class_name] if self.class_name else self.config.architectures or ()
        if not any(each.endswith("ForSequenceClassification") for each in classes):
            return ()
        return tuple(str(label) for _, label in sorted(self.config.id2label.items()))

    @property
    def rates(self) -> bool:
        """Whether its head is a regression, whose outputs are ratings and not the logits of its labels."""
        return bool(self.labels) and getattr(self.config, "problem_type", None) == "regression"

    @property
    def chats(self) -> bool:
        return bool(self.tokenizer.chat_template) and self.kind == "causal"

    @property
    def text_config(self) -> Any:
        """The language model's own config, which a model that also reads images or sound keeps inside its config."""
        return self.config.get_text_config()

    @property
    def layers(self) -> int:
        return int(self.text_config.num_hidden_layers)

    @property
    def context(self) -> int:
        stated = (getattr(self.text_config, key, None) for key in _CONTEXT_KEYS)
        positions = int(next(filter(None, stated), DEFAULT_CONTEXT))
        # RoBERTa and its kin keep two positions for padding.
        return positions - 2 if positions % 128 == 2 else positions

    @property
    def packed(self) -> bool:
        """Whether the weights are stored quantized, so that they cannot be edited."""
        return self.from_packed or getattr(self.config, "quantization_config", None) is not None


class Model:
    """One stage: a transformers network with its language-model head, a tokenizer and a system prompt."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = network.eval()
        self.tokenizer = completed(tokenizer)
        self.system_prompt = ""
        self.budget = CPU_BUDGET if self.device.type == "cpu" else GPU_BUDGET
        # A quantized network is measured as it loads from these files, and is saved as a copy of them.
        self.packed_files: Path | None = None
        self.stored_as: tuple[float, float] | None = None  # the bits and megabytes of a file that it was unpacked from
        self._temporary: TemporaryDirectory[str] | None = None

    def become(self, other: "Model") -> None:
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
        return ModelInfo(
            self.network.config,
            self.tokenizer,
            from_packed=self.packed_files is not None,
            system_prompt=self.system_prompt,
            class_name=type(self.network).__name__,
        )

    def lacking(self) -> frozenset[Part]:
        """The parts that are absent, or that were saved as they were initialised beside a trained encoder."""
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
            "head": self.network is not encoder and not _TASK_HEAD.search(class_name),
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
        """Where inputs go. Over several GPUs, accelerate moves them on from there."""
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

    def within_memory(self, work: Callable[[int], T]) -> T:
        """Call `work(token budget)`, halving the budget for good each time that memory runs out."""
        while True:
            try:
                return work(self.budget)
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                    raise
                if self.budget <= MIN_BUDGET:
                    raise EvenhandError(
                        "Out of memory at the smallest batch. Use model.dtype=bfloat16, or more memory or GPUs."
                    ) from error
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            torch.cuda.empty_cache()
            self.budget //= 2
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
