"""What a transformers config says of a model: its kind, its abilities and its context."""

import re
from typing import Any

from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from evenhand.errors import ConfigError
from evenhand.models import Ability, Kind, ModelInfo
from evenhand.models.sentence_config import SentenceConfig

# A classifier or an embedder that is built on a masked model counts as masked, since methods can change its encoder.
ABILITIES: dict[Kind, frozenset[Ability]] = {
    "causal": frozenset({"likelihood", "tokens", "answers", "generation", "embeddings"}),
    "masked": frozenset({"masks", "embeddings"}),
    "encoder_decoder": frozenset({"answers", "generation", "embeddings"}),
    "classifier": frozenset({"labels", "scores", "embeddings"}),
    "embedder": frozenset({"scores", "embeddings"}),
}
# For architectures that state no limit, such as ALiBi and state-space models.
DEFAULT_CONTEXT = 2048
# transformers lists these as causal but gives them no causal mask. `make test-architectures` checks the list.
_READ_AHEAD = ("big_bird", "cpmant", "doge", "megatron-bert", "prophetnet", "rembert", "roformer", "xlnet")
_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
TASK_HEAD = re.compile(r"For((Sequence|Token)Classification|QuestionAnswering|MultipleChoice)")


def describe(
    config: Any, tokenizer: Any, class_name: str = "", sentence_config: SentenceConfig | None = None
) -> ModelInfo:
    """`class_name` is that of a network in memory, whose config may still name the class that it was made from."""
    classes = [class_name] if class_name else config.architectures or ()
    classifies = any(each.endswith("ForSequenceClassification") for each in classes)
    embeds = bool(sentence_config and sentence_config.modules)
    kind = (
        "embedder"
        if embeds and config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        else _kind(config, classifies)
    )
    abilities = ABILITIES[kind] | ABILITIES["classifier" if classifies else "embedder" if embeds else kind]
    stated = (getattr(config.get_text_config(), key, None) for key in _CONTEXT_KEYS)
    positions = int(next(filter(None, stated), DEFAULT_CONTEXT))
    return ModelInfo(
        kind,
        str(config.model_type),
        abilities - {"embeddings"} if classifies and config.is_encoder_decoder else abilities,
        chats=kind == "causal" and bool(getattr(tokenizer, "chat_template", None)),
        labels=tuple(str(label) for _, label in sorted(config.id2label.items())) if classifies else (),
        rates=classifies and getattr(config, "problem_type", None) == "regression",
        sentence_config=sentence_config,
        config=config,
        tokenizer=tokenizer,
        context=positions - 2 if positions % 128 == 2 else positions,  # RoBERTa and its kin keep two for padding
        packed=getattr(config, "quantization_config", None) is not None,
    )


def _kind(config: Any, classifies: bool) -> Kind:
    name, reason = config.model_type, ""
    decodes = getattr(config, "causal" if name in ("xlm", "flaubert") else "is_decoder", False)
    if name == "perceiver":
        raise ConfigError("A Perceiver has no hidden state for each token, which scoring needs. Choose another model.")
    if getattr(config, "is_encoder_decoder", False):
        if name in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
            return "classifier" if classifies else "encoder_decoder"
        reason = ": its encoder does not read text"
    elif name in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes:
        return "masked"
    elif name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        if not _reads_ahead(config.get_text_config()):
            return "classifier" if classifies else "causal"
        reason = ": as transformers runs it, it sees the tokens after the one that it predicts"
    raise ConfigError(
        f"This {name} model is not a causal, masked or encoder-decoder language model{reason}. Choose one."
    )


def check_not_a_classifier(class_name: str) -> None:
    """For a causal model, whose input embeddings would otherwise stand in for the head that it lacks."""
    if TASK_HEAD.search(class_name):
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
