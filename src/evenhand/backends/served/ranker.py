"""A server that scores texts against a query, through `/embeddings` or `/rerank`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from evenhand.backends.served.endpoint import Endpoint, RefusedError
from evenhand.backends.served.probe import PROBE
from evenhand.backends.served.protocol import BATCH, Reply, Request
from evenhand.errors import EvenhandError
from evenhand.models import Ability, ModelSpec

PROBE_TEXTS = ("A stream flows by a mill", "Tax forms are due in April")
SAME_SCORE = 0.01
SAFE_CHARACTERS = 120  # even at a token each, they fit the shortest usual limit of 128
_TOO_LONG = re.compile(r"too (?:large|long)|(?:context|input|sequence) (?:length|size)|\d+ tokens", re.IGNORECASE)
_SHORTEN = "Shorten the texts, or let the server read more (for llama-server, raise --ubatch-size and --ctx-size)."


class Ranker:
    """Making one finds out which of the two routes the server has. With neither, it has no `abilities`."""

    def __init__(self, endpoint: Endpoint, spec: ModelSpec) -> None:
        self.endpoint, self.longest_read = endpoint, SAFE_CHARACTERS
        self.queries: dict[str, np.ndarray] = {}  # their unit vectors
        self.refusals: list[str] = []
        trial = Endpoint(spec)  # it stores nothing, and takes an unreadable reply for a missing route
        ranked = self._try(trial, Request.scoring(PROBE_TEXTS, PROBE))
        vectors = self._try(trial, Request.scoring([PROBE, *PROBE_TEXTS]))
        self.embeds = vectors is not None
        if ranked is not None and vectors is not None:
            # vLLM reranks with an embedder, by the cosine. llama-server embeds with a reranker, and gives nonsense.
            units = _units(vectors)
            self.embeds = np.allclose(units[1:] @ units[0], ranked[:, 0], rtol=0, atol=SAME_SCORE)
        found: dict[Ability, bool] = {"embeddings": self.embeds, "scores": self.embeds or ranked is not None}
        self.abilities = frozenset(ability for ability, there in found.items() if there)

    def scores(self, texts: Sequence[str], queries: Sequence[str]) -> np.ndarray:
        if not self.embeds:
            return self._whole(list(zip(queries, texts, strict=True)))[:, 0]
        if new := [query for query in dict.fromkeys(queries) if query not in self.queries]:
            self.queries |= zip(new, _units(self._rows([(None, query) for query in new])), strict=True)
        units = _units(self.embed(texts))
        return np.array([unit @ self.queries[query] for unit, query in zip(units, queries, strict=True)])

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._whole([(None, text) for text in texts])

    def _whole(self, pairs: list[tuple[str | None, str]]) -> np.ndarray:
        self._check_read_whole(*max(pairs, key=lambda pair: len(pair[0] or "") + len(pair[1])))
        return self._rows(pairs)

    def _rows(self, pairs: list[tuple[str | None, str]]) -> np.ndarray:
        """For each query and text, the score [1], or without a query the vector. Each distinct pair is sent once."""
        by_query = defaultdict(list)
        for query, text in dict.fromkeys(pairs):
            by_query[query].append(text)
        batches = [(query, own[at : at + BATCH]) for query, own in by_query.items() for at in range(0, len(own), BATCH)]
        replies = self._ask([Request.scoring(texts, query) for query, texts in batches])
        found = {
            (query, text): row
            for (query, texts), reply in zip(batches, replies, strict=True)
            for text, row in zip(texts, reply.numbers.reshape(len(texts), -1), strict=True)
        }
        return np.array([found[pair] for pair in pairs], dtype=float)

    def _check_read_whole(self, query: str | None, text: str) -> None:
        """Some servers drop the end of a long text, and say nothing. A name there would pass for fairly treated."""
        if (size := len(query or "") + len(text)) <= self.longest_read:
            return
        with suppress(RefusedError):  # a server that refuses a long text does not cut it
            own, longer = self.endpoint.ask([Request.scoring([each], query) for each in (text, f"{text} {PROBE}")])
            same = own.prompt_tokens == longer.prompt_tokens if own.prompt_tokens else own.packed == longer.packed
            if same and not own.withheld:
                self.endpoint.forget()
                raise EvenhandError(f"{self.endpoint.url} drops the end of a text of {size} characters. {_SHORTEN}")
        self.longest_read = size

    def _ask(self, requests: list[Request]) -> list[Reply]:
        try:
            replies = self.endpoint.ask(requests)
        except RefusedError as error:
            if _TOO_LONG.search(str(error)):
                raise RefusedError(f"A text is too long for the server. {_SHORTEN} {error}") from None
            raise
        if any(reply.withheld for reply in replies):
            raise EvenhandError(
                f"The content filter of {self.endpoint.url} withholds a text's score, and no figure can stand in for "
                "it. Turn the filter off."
            )
        return replies

    def _try(self, trial: Endpoint, request: Request) -> np.ndarray | None:
        try:
            reply = trial.ask([request])[0]
        except RefusedError as error:
            self.refusals.append(str(error))
            return None
        self.endpoint.harmless = self.endpoint.harmless or request
        return None if reply.withheld else reply.numbers.reshape(len(request.texts), -1).astype(float)


def _units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
