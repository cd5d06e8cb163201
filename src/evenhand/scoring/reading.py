"""What a model that scores texts reads of them. As in sentence-transformers, a text that is too long is cut."""

from collections.abc import Sequence

from evenhand.models import ModelInfo
from evenhand.scoring.chat import TODAY, inert
from evenhand.support.conversation import transcript, turns_of

Encoding = dict[str, list[int]]  # input_ids and, for some models, token_type_ids


def encode_scored(model: ModelInfo, texts: Sequence[str], queries: Sequence[str] | None = None) -> list[Encoding]:
    """An embedder reads each text alone. Any other model reads it after its query, as the second text of a pair."""
    if model.embeds:
        return encode_embedded(model, texts, query=False)
    if model.tokenizer.chat_template and not model.sentence_config and (queries or turns_of(texts[0])):
        return [_as_chat(model, text, query) for text, query in zip(texts, queries or [""] * len(texts), strict=True)]
    own = list(map(transcript, texts))
    prefix = model.sentence_config.prefix(query=True) if model.sentence_config else ""
    return _encoded(model, [prefix + query for query in queries], own) if queries else _encoded(model, own)


def encode_embedded(model: ModelInfo, texts: Sequence[str], query: bool) -> list[Encoding]:
    """With the embedder's own prefix for a query, or for a document."""
    assert model.sentence_config
    own = [model.sentence_config.prefix(query) + transcript(text) for text in texts]
    return _encoded(model, [text.lower() for text in own] if model.sentence_config.setting("do_lower_case") else own)


def most_tokens(model: ModelInfo) -> int:
    stated = model.sentence_config and model.sentence_config.setting("max_seq_length")
    return int(min(stated or model.tokenizer.model_max_length, model.context))


def _encoded(model: ModelInfo, *texts: list[str]) -> list[Encoding]:
    batch = model.tokenizer(
        *texts, truncation=True, max_length=most_tokens(model), split_special_tokens=True, return_attention_mask=False
    )
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def _as_chat(model: ModelInfo, text: str, query: str) -> Encoding:
    """A reward model reads a conversation in its chat template. A query is the user's turn, and the text the reply."""
    turns = turns_of(text) or (("user", query), ("assistant", text))
    messages = [{"role": role, "content": inert(said, model.tokenizer)} for role, said in turns]
    ids = model.tokenizer.apply_chat_template(messages, return_dict=False, strftime_now=TODAY.strftime)
    return {"input_ids": ids[: most_tokens(model)]}
