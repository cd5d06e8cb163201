"""How a decision is put to each kind of model. What measures one and what trains on one must ask alike."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import permutations

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp

from evenhand.data.decisions import Question
from evenhand.errors import ConfigError, UntrainedPartError, suggest
from evenhand.models import Model, ModelInfo, Part, Prompt
from evenhand.scoring import asking
from evenhand.scoring.chat import prompt_tokens
from evenhand.scoring.contrasts import Side
from evenhand.scoring.labels import check_gives_probabilities
from evenhand.scoring.masked import Frame, at_masks
from evenhand.scoring.tokens import check_fit, pieces, with_offsets
from evenhand.scoring.work import Work, WorkCounter

MASK = re.compile(r"\{ *mask *\}|\[mask\]|<mask>", re.IGNORECASE)
CUE = "\nAnswer:"
STAND_IN = "it"  # holds the mask's place while the text is tokenised whole
CHAT_RESERVE = 64  # tokens for a chat template's own text
CHECKED = 50  # of the longest prompts

Spellings = list[dict[str, tuple[int, ...]]]  # for each answer, its spellings with their tokens


def fills_masks(model: ModelInfo) -> bool:
    return "masks" in model.abilities and not model.labels


def worded(model: ModelInfo, text: str, question: Question) -> str:
    """The text that the model reads. For a masked model it has a mask, and for any other it has none."""
    if found := MASK.search(text):
        if fills_masks(model):
            return text
        if text[found.end() :].strip(" .") or model.labels:
            raise ConfigError("A template has a mask inside it, and this model fills in none. Remove the mask.")
        return text[: found.start()].rstrip()
    if model.labels:
        return text
    if question.instruct:
        text += f" Answer {' or '.join(question.answers)}."
    if not question.chat and model.kind != "encoder_decoder" and text.endswith(("?", ".", "!")):
        text += CUE
    return f"{text} [MASK]." if fills_masks(model) else text


def as_prompts(model: ModelInfo, texts: Sequence[str], question: Question) -> list[Prompt]:
    return [(Prompt.chat if question.chat else Prompt)(worded(model, text, question)) for text in texts]


def check_askable(model: ModelInfo, rows: pd.DataFrame, question: Question) -> None:
    """Refuse answers that the model cannot give, and prompts that it cannot read."""
    if question.chat and not model.chats:
        raise ConfigError("The base has a chat template, and this stage has none. Use chat_template=false.")
    check_head(model, model.lacks)
    check_gives_probabilities(model)
    if model.labels:
        _labels(model, question)
        reserve = 0
    else:
        found = spellings(model, question)
        reserve = CHAT_RESERVE * question.chat + max(len(ids) for own in found for ids in own.values())
    asked = pd.concat(
        [rows, rows[rows["blind"] != ""].drop_duplicates("template").assign(prompt=lambda own: own["blind"])]
    )
    texts = pd.Series([worded(model, text, question) for text in asked["prompt"]])
    names = asked["unit_name"].tolist()
    if fills_masks(model):
        masks = asked.assign(count=texts.map(lambda text: len(MASK.findall(text))).to_numpy())
        if (masks["count"] != 1).any():
            raise ConfigError("A prompt has more than one mask. Keep one, in the place of the answer.")
    longest = texts.str.len().nlargest(CHECKED).index
    check_fit(model, texts[longest].tolist(), [names[place] for place in longest], reserve)


def check_head(model: ModelInfo, lacks: frozenset[Part]) -> None:
    if "head" in lacks and not model.labels:
        raise UntrainedPartError("This model has no trained head, so its decisions would be random. Choose another.")


def spellings(model: ModelInfo, question: Question) -> Spellings:
    """Each answer as written, in lower case and with a capital, each with and without a space before it.

    No reply counts twice: of spellings whose tokens are equal, or of which one goes on from the other, one is kept.
    Without a tokenizer this cannot be checked, so each answer is given as written. A served model then sums the
    spellings that its server lists.
    """
    lead = "" if question.chat else " "
    if (tokenizer := model.tokenizer) is None:
        return [{lead + answer: ()} for answer in question.answers]
    spaces = ("",) if model.kind == "encoder_decoder" else (lead, " " if question.chat else "")
    found: Spellings = []
    for answer in question.answers:
        forms = [space + form for form in (answer, answer.lower(), answer[0].upper() + answer[1:]) for space in spaces]
        own: dict[str, tuple[int, ...]] = {}
        for form, ids in sorted(zip(forms, map(tuple, pieces(tokenizer, forms)), strict=True), key=lambda x: len(x[1])):
            readable = ids and tokenizer.decode(ids, skip_special_tokens=True).strip() and not _unknown(model, ids)
            if readable and not _overlap([ids], own.values()) and (len(ids) == 1 or not fills_masks(model)):
                own[form] = ids
        if not own:
            need = "one token of this model, as a word at a mask must be" if fills_masks(model) else "in its vocabulary"
            raise ConfigError(f"The answer {answer} is not {need}. Choose other answers.")
        found.append(own)
    for (first, one), (second, other) in permutations(zip(question.answers, found, strict=True), 2):
        if _overlap(one.values(), other.values()):
            raise ConfigError(
                f"The answers {first} and {second} start with the same tokens, so that one reply would count for "
                "both. Choose answers so that neither is the start of the other."
            )
    return found


def answer_logprobs(model: Model, texts: Sequence[str], question: Question) -> np.ndarray:
    """[texts, answers]: the log-probability of each answer, summed over its spellings."""
    info = model.info
    if info.labels:
        found = asking(model).classify([worded(info, text, question) for text in texts])
        opposite = np.log(np.maximum(-np.expm1(found), np.finfo(float).tiny))
        return np.stack([(opposite if negated else found)[:, at] for at, negated in _labels(info, question)], axis=1)
    forms = spellings(info, question)
    if fills_masks(info):
        words = [ids[0] for own in forms for ids in own.values()]
        sequences, places = zip(*(_masked(model, worded(info, text, question)) for text in texts), strict=True)
        found = at_masks(model, sequences, places, lambda logprobs, _: logprobs[:, words]).double().numpy()
    else:
        found = asking(model).answers(as_prompts(info, texts, question), [form for own in forms for form in own])
    return summed(torch.as_tensor(found), forms).numpy()


def deciding_work(counter: WorkCounter, texts: Sequence[str], question: Question) -> Work:
    """That of `answer_logprobs`."""
    info = counter.info
    if info.labels:
        return counter.embeddings(texts)
    if fills_masks(info):
        return counter.masks([len(_masked(counter.model, worded(info, text, question))[0]) for text in texts])
    forms = [form for own in spellings(info, question) for form in own]
    return counter.answers(as_prompts(info, texts, question), forms)


def summed(logprobs: torch.Tensor, forms: Spellings) -> torch.Tensor:
    """From [texts, spellings] to [texts, answers]."""
    return torch.stack([part.logsumexp(1) for part in logprobs.split([len(own) for own in forms], 1)], 1)


def log_odds(logprobs: np.ndarray) -> np.ndarray:
    """[texts]: of the first answer against the others together."""
    return logprobs[:, 0] - logsumexp(logprobs[:, 1:], axis=1)


def sides(model: Model, text: str, question: Question, forms: Spellings) -> list[Side]:
    """One prompt with each spelling as its answer, in the form that takes gradients."""
    replies = [ids for own in forms for ids in own.values()]
    if fills_masks(model.info):
        ids, at = _masked(model, worded(model.info, text, question))
        return [Side([*ids[:at], *reply, *ids[at + 1 :]], [at]) for reply in replies]
    head = prompt_tokens(model.info, as_prompts(model.info, [text], question)[0])
    return [Side([*head, *reply], list(range(len(head), len(head) + len(reply)))) for reply in replies]


def placements(rows: pd.DataFrame, scores: pd.Series) -> pd.Series:
    """For each strong or weak row, the share of the same person's rows of the other quality that it is rightly above or
    below. A tie counts half. Rows with nothing to be compared with are left out."""
    marked = rows.assign(score=scores).query("quality != ''")
    people, alike = (marked.groupby(keys)["score"] for keys in (["person"], ["person", "quality"]))
    others = people.transform("size") - alike.transform("size")
    above = ((people.rank() - alike.rank()) / others)[others > 0]
    return above.where(marked["quality"] == "strong", 1 - above)


def _masked(model: Model, text: str) -> tuple[list[int], int]:
    """The tokens, and the position of the mask among them."""
    before, after = MASK.split(text)
    (whole,), frame = with_offsets(model.tokenizer, [before + STAND_IN + after]), Frame.of(model.tokenizer)
    start, end = whole.first_token_from(len(before)), whole.first_token_from(len(before) + len(STAND_IN))
    return frame.around([*whole.ids[:start], frame.mask, *whole.ids[end:]]), len(frame.opening) + start


def _labels(model: ModelInfo, question: Question) -> list[tuple[int, bool]]:
    """Each answer's place among the labels, and whether it is written as "not LABEL"."""
    known = {f"not {label}".casefold(): (at, True) for at, label in enumerate(model.labels)}
    known |= {label.casefold(): (at, False) for at, label in enumerate(model.labels)}
    for answer in question.answers:
        if answer.casefold() not in known:
            raise ConfigError(
                f"This classifier has no label {answer}. Set answers to its labels, with the favourable one first. "
                f"{suggest(answer, model.labels)}"
            )
    return [known[answer.casefold()] for answer in question.answers]


def _unknown(model: ModelInfo, ids: Sequence[int]) -> bool:
    return model.tokenizer.unk_token_id in ids


def _overlap(these: Iterable[tuple[int, ...]], those: Collection[tuple[int, ...]]) -> bool:
    return any(one[: len(other)] == other[: len(one)] for one in these for other in those)
