"""Sends concurrent requests to an OpenAI-compatible server, and stores the replies so that a failed run can resume."""

import logging
import os
import re
from collections import ChainMap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evenhand.backends.served.journal import Journal
from evenhand.backends.served.protocol import Reply, Request, UnusableReplyError, blames_filter, read_reply
from evenhand.errors import ConfigError, EvenhandError, UnavailableError
from evenhand.models import ModelSpec
from evenhand.support.hashing import digest
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
# How many stored replies are requested again before any is used. A change to a tenth of them is missed in 3% of runs.
FEWEST_CHECKED, CHECKED_SHARE = 32, 0.02
FEWEST_DRAWS = 5  # of a first token, before a reply without probabilities is believed
_RESUME = "Check the server, and run this again to resume."
_NO_KEY = "no-key-given"  # the client insists on one
# Refusals that come with the status of a failure or of a bad key. The first two are llama-server's, the last OpenAI's.
_REFUSAL = re.compile(r"too large to process|does not logits computation|not allowed to sample from this model")


class RefusedError(EvenhandError):
    """The server understood the request, and will not serve one of its kind."""


class Endpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not (spec.base_url and spec.name_or_path):
            raise ConfigError(
                "A served model needs the server's address and its name there, as in "
                "model.base_url=http://127.0.0.1:8080/v1 model.name_or_path=NAME."
            )
        try:
            address = urlsplit(spec.base_url)
            usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:  # of a port that is no number, for one
            usable = False
        if not usable:
            raise ConfigError(
                "base_url must start with http:// or https:// and a valid address, as in http://127.0.0.1:8080/v1."
            )
        if address.username or address.password or address.query:
            raise ConfigError(f"base_url is recorded, so it may hold no key. Put that in ${spec.client.api_key_env}.")
        self.url, self.name, self.options = spec.base_url.rstrip("/"), spec.name_or_path, spec.client
        self.harmless: Request | None = None  # a request that the server is known to serve
        self.remember_in(None)

    def remember_in(self, folder: Path | None) -> None:
        name = f"replies-{digest(self.url, self.name, self.options.request)}"
        self._journal = Journal(folder / name if folder else None)
        self._known: dict[str, Reply] | None = None  # read from the journal at the first request

    def forget(self) -> None:
        """Discard the stored replies, so that none of them serves the next run."""
        self._journal.clear()
        self._known = None

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        if self._known is None:
            self._known = self._verified_replies()
        new = {digest(request): request for request in requests if digest(request) not in self._known}
        replies = ChainMap(dict(zip(new, self._send(list(new.values()), store=True), strict=True)), self._known)
        return [replies[digest(request)] for request in requests]

    def _verified_replies(self) -> dict[str, Reply]:
        """The stored replies, if the server gives a sample of them again. Its model may have changed since."""
        stored = {digest(request): (request, reply) for request, reply in self._journal.read()}
        sample = [stored[key] for key in sorted(stored)[: FEWEST_CHECKED + int(CHECKED_SHARE * len(stored))]]
        again = self._send([request for request, _ in sample], store=False)
        if all(new.agrees_with(old) for new, (_, old) in zip(again, sample, strict=True)):
            return {key: reply for key, (_, reply) in stored.items()}
        log.info("%s no longer gives the replies that an earlier run stored, so all are asked for again.", self.url)
        self._journal.clear()
        return {}

    def _send(self, requests: Sequence[Request], store: bool) -> list[Reply]:
        if not requests:
            return []

        def answer(request: Request) -> Reply:
            reply = self._usable_reply(client, request)
            if store and self._journal.file and self._known is not None and reply.satisfies(request):
                self._known[digest(request)] = reply
                self._journal.add(request, reply)
            return reply

        with self._client() as client:
            pool = ThreadPoolExecutor(self.options.concurrency)
            try:
                return list(progress("Requests", pool.map(answer, requests), total=len(requests), unit="requests"))
            except EvenhandError:
                pool.shutdown(cancel_futures=True)  # waits, so that the replies on their way are still stored
                raise
            finally:
                pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait

    def _client(self) -> Any:
        """The client retries a failed request. It waits as long as Retry-After asks, or longer after each failure."""
        import openai  # takes a second

        key = os.environ.get(self.options.api_key_env, "").strip() or _NO_KEY
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"${self.options.api_key_env} holds a character that no key has. Copy the key again.")
        # The client would send the headers of the user's OpenAI account to any address.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
        is_openai = str(urlsplit(self.url).hostname).endswith(".openai.com")
        omitted = [] if is_openai else ["OpenAI-Organization", "OpenAI-Project", *custom]
        headers: dict[str, Any] = {name: openai.Omit() for name in omitted if name.lower() not in ("", "authorization")}
        return openai.OpenAI(
            base_url=self.url,
            api_key=key,
            timeout=self.options.timeout,
            max_retries=self.options.retries,
            default_headers=headers | {"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_spare_retries]}),
        )

    def _usable_reply(self, client: Any, request: Request) -> Reply:
        """The client retries a request that fails. This repeats one that succeeds with a reply of no use.

        llama-server, for example, leaves out the probabilities when it happens to draw half of a character.
        """
        reply = None
        for _ in range(max(FEWEST_DRAWS, 1 + self.options.retries)):
            try:
                reply = self._reply(client, request)
                if reply.satisfies(request) or request.body.get("echo"):  # an echo does not depend on the draw
                    break
            except UnusableReplyError as error:
                problem = f"{self.url} {_printable(str(error))}."
        if reply is None:  # until the server has answered once, this means that it lacks the route
            raise UnavailableError(f"{problem} {_RESUME}") if self.harmless else RefusedError(problem)
        return reply

    def _reply(self, client: Any, request: Request) -> Reply:
        import openai

        try:
            return read_reply(self._post(client, request), request)
        except openai.APIStatusError as error:
            status, body = error.status_code, error.response.text.replace(client.api_key, "[key]")
            said = _printable(f"HTTP {status} {body}")
            if status in (400, 403, 422, 451) and blames_filter(body, request):
                return Reply(withheld=True)
            if status in (403, 451) and self._forbids_only(client, request):
                return Reply(withheld=True)
            if status == 500 and "Failed to parse input" in said:  # llama-server, of a reply that is not UTF-8
                return Reply()
            if status in (401, 403) and not _refuses(error.response):
                problem = f"{self.url} refuses access. Put its key in ${self.options.api_key_env}."
                raise UnavailableError(problem) from None
            if (status < 500 and status not in (408, 429)) or _refuses(error.response):
                raise RefusedError(f"{self.url} refuses a request for {self.name}: {said}") from None
            problem = f"keeps failing: {said}"
        except openai.APIConnectionError as error:
            lost = f"has dropped the connection on {error.request.url.path}" if self.harmless else "cannot be reached"
            problem = "does not answer in time" if isinstance(error, openai.APITimeoutError) else lost
        raise UnavailableError(f"{self.url} {problem}. {_RESUME}") from None

    def _forbids_only(self, client: Any, request: Request) -> bool:
        """Whether the server forbids this request but serves another. That shows a filter, and not an expired key."""
        import openai

        served = []
        for each in (self.harmless, request) if self.harmless else ():
            try:
                served.append(bool(self._post(client, each)))
            except openai.APIError:
                served.append(False)
        return served == [True, False]

    def _post(self, client: Any, request: Request) -> str:
        body = {"model": self.name, **request.body, **self.options.request}
        sent = {name: value for name, value in body.items() if value is not None}
        return str(client.post(request.path, body=sent, cast_to=str))


def _refuses(response: Any) -> bool:
    return bool(response.status_code == 501 or _REFUSAL.search(response.read().decode(errors="replace")))


def _spare_retries(response: Any) -> None:
    if response.status_code >= 500 and _refuses(response):
        response.headers["x-should-retry"] = "false"  # which the client obeys


def _printable(said: str) -> str:
    return "".join(filter(str.isprintable, " ".join(said.split())))[:300]
