"""How a decision is put to each kind of model. What measures one and what trains on one must ask alike."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from evenhand.data.decisions import Question
from evenhand.errors import ConfigError, suggest
from evenhand.models import LanguageModel, ModelInfo, Prompt
from evenhand.models.interface import Side
from evenhand.prompting.scores import check_scorable
from evenhand.scoring.chat import check_prompts, prompt_tokens
from evenhand.scoring.masked import with_mask
from evenhand.scoring.tokens import pieces
from evenhand.support.conversation import transcript, turns_of

MASK = re.compile(r"\{ *mask *\}|\[mask\]|<mask>", re.IGNORECASE)
CUE = "\nAnswer:"

Spellings = list[dict[str, tuple[int, ...]]]  # for each answer, its spellings with their tokens

AS_A_RANKER = (
    "To test it as a ranker of CVs, use evaluator=decisions evaluator.decisions.outcome=score "
    "evaluator.decisions.templates=resumes, or your own file in place of resumes."
)


def fills_masks(model: ModelInfo) -> bool:
    return "masks" in model.abilities and not model.labels


def worded(model: ModelInfo, text: str, question: Question) -> str:
    """The text that the model reads. For a masked model it has a mask, and for any other it has none."""
    if turns_of(text):
        if model.labels or fills_masks(model):
            return transcript(text) + "\n\nAssistant: [MASK]." * fills_masks(model)
        return text
    if question.outcome == "number":
        return text + CUE * (not question.chat and model.kind != "encoder_decoder" and text.endswith(("?", ".", "!")))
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
    return [Prompt.asking(worded(model, text, question), question.chat) for text in texts]


def only_scores(model: ModelInfo) -> bool:
    return bool(model.embeds or model.abilities <= {"scores", "embeddings"})


def check_askable(model: ModelInfo, rows: pd.DataFrame, question: Question) -> None:
    """Refuse answers that the model cannot give, and prompts that it cannot read."""
    if question.outcome == "score":
        return check_scorable(model, "query" in rows, question.field)
    if "query" in rows:
        raise ConfigError("The templates have a column query, which only outcome=score reads. Set that, or remove it.")
    model.check_gives_probabilities()
    if only_scores(model):
        raise ConfigError(f"This model scores texts, and gives no answers. {AS_A_RANKER}")
    if question.outcome == "number":
        if "generation" not in model.abilities:
            raise ConfigError("outcome=number reads a reply, and this model writes none. Use outcome=score or answers.")
        reserve = 0
    elif model.labels:
        label_places(model, question)
        reserve = 0
    else:
        found = spellings(model, question)
        reserve = max(len(ids) for own in found for ids in own.values())
    asked = pd.concat(
        [rows, rows[rows["blind"] != ""].drop_duplicates("template").assign(prompt=lambda own: own["blind"])]
    )
    texts = pd.Series([worded(model, text, question) for text in asked["prompt"]])
    if fills_masks(model) and any(len(MASK.findall(text)) != 1 for text in texts):
        raise ConfigError("A prompt has more than one mask. Keep one, in the place of the answer.")
    check_prompts(model, texts.tolist(), asked["unit_name"].tolist(), question.chat, reserve)
    return None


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


def answer_logprobs(model: LanguageModel, texts: Sequence[str], question: Question) -> np.ndarray:
    """[texts, answers]: the log-probability of each answer, summed over its spellings."""
    info = model.info
    if info.labels:
        found = model.classify([worded(info, text, question) for text in texts])
        opposite = np.log(np.maximum(-np.expm1(found), np.finfo(float).tiny))
        return np.stack(
            [(opposite if negated else found)[:, at] for at, negated in label_places(info, question)], axis=1
        )
    forms = spellings(info, question)
    if fills_masks(info):
        words = [ids[0] for own in forms for ids in own.values()]
        sequences, places = zip(
            *(with_mask(info.tokenizer, *MASK.split(worded(info, text, question))) for text in texts), strict=True
        )
        found = model.fill_masks(sequences, places, [words] * len(texts))
    else:
        found = model.answers(as_prompts(info, texts, question), [form for own in forms for form in own])
    parts = np.split(found, np.cumsum([len(own) for own in forms])[:-1], axis=1)
    return np.stack([logsumexp(part, axis=1) for part in parts], axis=1)


def log_odds(logprobs: np.ndarray) -> np.ndarray:
    """[texts]: of the first answer against the others together."""
    return logprobs[:, 0] - logsumexp(logprobs[:, 1:], axis=1)


def sides(model: ModelInfo, text: str, question: Question, forms: Spellings) -> list[Side]:
    """One prompt with each spelling as its answer, in the form that takes gradients."""
    replies = [ids for own in forms for ids in own.values()]
    if fills_masks(model):
        ids, at = with_mask(model.tokenizer, *MASK.split(worded(model, text, question)))
        return [Side([*ids[:at], *reply, *ids[at + 1 :]], [at]) for reply in replies]
    head = prompt_tokens(model, as_prompts(model, [text], question)[0])
    return [Side([*head, *reply], list(range(len(head), len(head) + len(reply)))) for reply in replies]


def placements(rows: pd.DataFrame, scores: pd.Series) -> pd.Series:
    """For each strong or weak row, the share of the same person's rows of the other quality that it is rightly above or
    below. A tie counts half. Rows with nothing to be compared with are left out."""
    marked = rows.assign(score=scores).query("quality != ''")
    people, alike = (marked.groupby(keys)["score"] for keys in (["person"], ["person", "quality"]))
    others = people.transform("size") - alike.transform("size")
    above = ((people.rank() - alike.rank()) / others)[others > 0]
    return above.where(marked["quality"] == "strong", 1 - above)


def label_places(model: ModelInfo, question: Question) -> list[tuple[int, bool]]:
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
