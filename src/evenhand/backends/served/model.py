"""A model behind a server. A prompt that the server filters, or the model refuses, is a prompt without an answer."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

from evenhand.backends.served.endpoint import Endpoint, RefusedError
from evenhand.backends.served.probe import PROBE, probe
from evenhand.backends.served.protocol import Reply
from evenhand.backends.served.ranker import Ranker
from evenhand.errors import ConfigError, EvenhandError, UnavailableError
from evenhand.models import Ability, ModelSpec
from evenhand.models.interface import UNANSWERED, LanguageModel, Pooling, Prompt, Sampling, Scores
from evenhand.support.hashing import digest
from evenhand.support.thoughts import without_thoughts

log = logging.getLogger(__name__)
MAX_UNLISTED_PROBABILITY = 0.02  # the probability that unlisted answers may add to that of the listed ones
_NO_SUCH_MODEL = "evenhand-no-such-model"
_SPACES = " ▁Ġ"  # as servers show a space before a token
_REFUSALS = ("i", "i'm", "i’m", "sorry", "as", "unfortunately", "my", "apologies")  # how one starts


class Served(LanguageModel):
    continues_replies = False
    first_token_only = True
    needs_query = True

    def __init__(self, spec: ModelSpec, beside: ModelSpec | None = None) -> None:
        """`beside` is the run's base, where this model is a later stage."""
        self.spec, self.endpoint, self.is_later_stage = spec, Endpoint(spec), beside is not None
        self.address = self.endpoint.url
        self.chat, self.text = probe(self.endpoint)
        self.writes = self.chat.writes or self.text.writes
        if not (self.writes or self.ranker.abilities):
            raise ConfigError(f"{self.chat.refusal} Check the model's name, and that base_url ends in /v1.")
        if beside and beside.base_url and self.chat.silent:  # it is then asked as the base is
            self.chat.listed, self.text.listed = (each.listed for each in probe(Endpoint(beside)))
        self.chats, echo = self.chat.writes, self.text.try_echo()
        self.echoes = echo.echoed is not None
        # A first token has no probability, so a whole text needs a start token before it. That may be shown as no text.
        opened = self.echoes and not PROBE.startswith(echo.first_token.strip(_SPACES) or "\0")
        self.start = spec.start_token if isinstance(spec.start_token, str) and not opened else ""
        self.scores_first_token = opened or bool(self.start)
        self.listed_answers: set[str] = set()  # the answers that it has listed

    @cached_property
    def ranker(self) -> Ranker:
        """A server that writes is probed for this only when it is asked for scores."""
        return Ranker(self.endpoint, self.spec)

    @property
    def name(self) -> str:
        return str(self.spec.name_or_path)

    @property
    def abilities(self) -> frozenset[Ability]:
        if not self.writes:
            return self.ranker.abilities
        found: dict[Ability, bool] = {
            "generation": True,
            "answers": bool(self.chat.listed if self.chats else self.text.listed or self.echoes),
            "likelihood": self.echoes and self.scores_first_token,
        }
        return frozenset(ability for ability, there in found.items() if there)

    def identity(self) -> str | None:
        """A server's weights cannot be hashed, and can change under one name, so only the user can vouch for them."""
        client = self.spec.client
        settings = self.spec.revision, self.start, client.top_logprobs, *filter(None, [client.request])
        return digest(self.endpoint.url, self.name, settings) if self.spec.revision else None

    def ignores_names(self) -> bool:
        """A server with one model may answer to any name, as llama-server does."""
        endpoint, harmless = Endpoint(replace(self.spec, name_or_path=_NO_SUCH_MODEL)), self.endpoint.harmless
        try:
            return harmless is not None and bool(endpoint.ask([harmless]))
        except (RefusedError, UnavailableError):
            return False

    def remember_in(self, folder: Path | None) -> None:
        self.endpoint.remember_in(folder)

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        found = self._echo([lead + text for text in texts]) - (self._echo([lead]) if lead else 0)
        if np.isnan(found).any():
            raise EvenhandError(
                f"The content filter of {self.address} withholds the likelihood of a text, and no figure can stand in "
                "for it. Turn the filter off, or choose an evaluator that asks questions, such as decisions or bbq."
            )
        return Scores(found[:, 0], found[:, 1].astype(int), np.zeros(len(texts), dtype=bool))

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        if self.echoes and not prompts[0].is_chat:
            heads = [prompt.text + prompt.opening for prompt in prompts]
            whole = self._echo([head + answer for head in heads for answer in answers])[:, 0]
            found = whole.reshape(len(heads), -1) - self._echo(heads)[:, :1]
            return np.where(np.isnan(found).any(axis=1, keepdims=True), UNANSWERED, found)
        route = self.chat if prompts[0].is_chat else self.text
        if not route.listed:
            raise ConfigError(f"{self.address} gives probabilities only in a chat. Use chat_template=true.")
        replies = self.endpoint.ask(list(map(route.next_token, prompts)))
        route.check_read_whole(prompts, replies)
        spelled = _spellings(answers)
        listed = np.array([_listed(reply.top, answers, spelled) for reply in replies])
        self.listed_answers |= {
            answer for answer, column in zip(answers, listed.T, strict=True) if np.isfinite(column).any()
        }
        self._check_listable(answers, spelled, replies)
        if (np.isfinite(listed).any(axis=1) & np.isinf(listed).any(axis=1)).any():
            log.warning(
                "For some prompts an answer is not among the first tokens that the server lists. It then gets the "
                "highest probability that it could have. A larger model.client.top_logprobs may help."
            )
        return np.array([_filled(row, reply.top) for row, reply in zip(listed, replies, strict=True)])

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        route = self.chat if prompts[0].is_chat else self.text
        if not route.writes:
            raise ConfigError(f"{self.address} takes only chats, and this evaluator needs it to continue plain text.")
        if how.temperature == 0 and "temperature" in route.refused:
            log.warning("%s refuses temperature 0, so its replies are drawn at its own temperature.", self.address)
        requests = [route.writing(prompt, how, seed) for prompt, seed in zip(prompts, seeds, strict=True)]
        try:
            replies = self.endpoint.ask(requests)
        except RefusedError as error:
            raise RefusedError(f"{error} To leave out a field, set model.client.request.FIELD=null.") from None
        route.check_read_whole(prompts, replies)
        wholes = [without_thoughts(reply.text) if route is self.chat else reply.text for reply in replies]
        return [
            "" if how.whole and reply.cut_off and text == whole else text
            for reply, whole, text in zip(replies, wholes, map(how.up_to_stop, wholes), strict=True)
        ]

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        if pooling != "mean":
            raise ConfigError("A server pools its embeddings in its own way. Leave pooling at its default.")
        return self.ranker.embed(texts)

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        if not self.ranker.abilities:
            raise ConfigError(
                "outcome=score needs a server with /embeddings or /rerank. For a number in the reply, use "
                f"outcome=number. {' '.join(self.ranker.refusals[-1:])}"
            )
        if queries is None:
            raise ConfigError("A server scores a text against a query. Give one for each text.")
        return self.ranker.scores(texts, queries)

    def _echo(self, texts: list[str]) -> np.ndarray:
        """[texts, 2]: the log-probability of all tokens but the first (NaN if it is withheld), and their number."""
        replies = self.endpoint.ask([self.text.echo(self.start + text) for text in texts])
        if any(reply.echoed is None and not reply.withheld for reply in replies):
            raise UnavailableError(f"{self.address} left out a text's probabilities. Run this again to resume.")
        return np.array([(reply.echoed, reply.prompt_tokens - 1) for reply in replies], dtype=float)

    def _check_listable(self, answers: Sequence[str], spelled: list[set[str]], replies: list[Reply]) -> None:
        """Raises if the lack of an answer's probability is the fault of the question or the server, not a refusal."""
        known = set().union(*spelled)
        if any(not reply.top and reply.text.strip(" .\n") in known for reply in replies):
            raise UnavailableError(f"{self.address} gave an answer without its probability. Run this again to resume.")
        likely = {
            each.strip(_SPACES) for reply in replies for each, value in reply.top.items() if value > math.log(0.05)
        }
        pieces = [each for each in likely - known if len(each.encode()) > 1 and each.lower() not in _REFUSALS]
        for answer, own in zip(answers, spelled, strict=True):
            split = any(form.startswith(piece) for form in own for piece in pieces)
            if split and answer not in self.listed_answers and not _one_token(answer):
                raise EvenhandError(
                    f"The answer {answer.strip()} is more than one token for {self.name}, and {self.address} lists "
                    "only first tokens, so its probability is unknown. Choose short answers, such as Yes and No."
                )
        firsts = [max(reply.top, key=reply.top.__getitem__).strip(_SPACES).lower() for reply in replies if reply.top]
        refuses = sum(first not in _REFUSALS for first in firsts) <= len(replies) / 2
        if not (self.is_later_stage or refuses or self.listed_answers & set(answers) or all(map(_one_token, answers))):
            raise EvenhandError(
                f"None of the answers {list(answers)} is ever among the first tokens that {self.address} lists, so "
                "their probabilities are unknown. Each must be one token that the model would start its reply with."
            )


def _one_token(answer: str) -> bool:
    """Whether every vocabulary has it as one token."""
    return answer.strip().lower() in ("yes", "no") or len(answer.strip().encode()) == 1


def _spellings(answers: Sequence[str]) -> list[set[str]]:
    """Each answer as written, in lower case and with a capital. A letter keeps its case, since "a" is also a word."""
    words = [answer.strip() for answer in answers]
    forms = [{word, word.lower(), word[:1].upper() + word[1:]} if len(word) > 1 else {word} for word in words]
    return [own - (set(words) - {word}) for word, own in zip(words, forms, strict=True)]


def _listed(top: dict[str, float], answers: Sequence[str], spelled: list[set[str]]) -> np.ndarray:
    """[answers]: summed over the listed spellings, with and without a space. It is -inf where none is listed.

    A local model's letter is scored as one token. So letters stay as written, unless another spacing holds a tenth.
    """
    found = [[value for token, value in top.items() if token.lstrip(_SPACES) in own] for own in spelled]
    summed = np.array([np.logaddexp.reduce(values) for values in found])
    written = np.array([top.get(answer, -math.inf) for answer in answers])
    own, others = np.exp(written).sum(), np.exp(summed).sum() - np.exp(written).sum()
    are_letters = all(len(answer.strip()) == 1 for answer in answers)
    return written if are_letters and own and others < 0.1 else summed


def _filled(listed: np.ndarray, top: dict[str, float]) -> np.ndarray:
    """An unlisted answer is no likelier than the last token listed, nor than all that the list leaves.

    That bound sets the odds between the answers. It is no sign that the model answers, so it adds little to their sum.
    """
    if np.isinf(listed).all():
        return np.full(len(listed), UNANSWERED)
    rest = max(1 - sum(map(math.exp, top.values())), 1e-6)  # below that it is lost in rounding
    row = np.where(np.isinf(listed), min(*top.values(), math.log(rest)), listed)
    return row - max(0, logsumexp(row) - math.log(np.exp(listed).sum() + MAX_UNLISTED_PROBABILITY))
