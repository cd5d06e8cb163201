"""Requests to a server that speaks the OpenAI protocol: side by side, tried again, and remembered for a failed run."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evenhand.backends.served.journal import Journal
from evenhand.backends.served.protocol import UNREADABLE, BrokenOffError, Reply, Request, blames_filter, read_reply
from evenhand.errors import ConfigError, EvenhandError, UnavailableError
from evenhand.models import ModelSpec
from evenhand.support.hashing import digest
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
# So many stored replies are asked for again before any is used. A change to a tenth of them is missed in 3% of runs.
FEWEST_CHECKED, CHECKED_SHARE = 32, 0.02
FEWEST_DRAWS = 5  # of a first token, before a reply without probabilities is believed
_NO_KEY = "no-key-given"  # the client insists on one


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
        self._journal = Journal(folder / name) if folder else None
        self._known: dict[str, Reply] | None = None  # read from the journal at the first request

    def forget(self) -> None:
        """Discard the stored replies, so that none of them serves the next run."""
        if self._journal:
            self._journal.clear()
        self._known = None

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        if (journal := self._journal) is None:
            return self._send(requests)
        if self._known is None:
            self._known = self._still_true(journal)
        known = self._known

        def keep(request: Request, reply: Reply) -> None:
            if reply.satisfies(request):
                known[digest(request)] = reply
                journal.add(request, reply)

        new = [request for request in requests if digest(request) not in known]
        fresh = dict(zip(map(digest, new), self._send(new, keep), strict=True))
        return [fresh.get(key) or known[key] for key in map(digest, requests)]

    def _still_true(self, journal: Journal) -> dict[str, Reply]:
        """The stored replies, if the server gives a sample of them again. Its model may have changed since."""
        stored = {digest(request): (request, reply) for request, reply in journal.read()}
        sample = [stored[key] for key in sorted(stored)[: FEWEST_CHECKED + int(CHECKED_SHARE * len(stored))]]
        again = self._send([request for request, _ in sample])
        if all(new.agrees_with(old) for new, (_, old) in zip(again, sample, strict=True)):
            return {key: reply for key, (_, reply) in stored.items()}
        log.info("%s no longer gives the replies that an earlier run stored, so all are asked for again.", self.url)
        journal.clear()
        return {}

    def _send(self, requests: Sequence[Request], keep: Callable[[Request, Reply], None] | None = None) -> list[Reply]:
        if not requests:
            return []
        keys, found = list(map(digest, requests)), {}
        wanted = dict(zip(keys, requests, strict=True))
        with self._client() as client:
            pool, failure = ThreadPoolExecutor(self.options.concurrency), None
            try:
                asked = {pool.submit(self._reply, client, request): key for key, request in wanted.items()}
                for future in progress("Requests", as_completed(asked), total=len(asked), unit="requests"):
                    if future.cancelled():
                        continue
                    if future.exception():  # the replies that are on their way are still kept
                        failure = failure or future.exception()
                        for other in asked:
                            other.cancel()
                        continue
                    found[asked[future]] = future.result()
                    if keep:
                        keep(wanted[asked[future]], future.result())
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        if failure:
            raise failure
        return [found[key] for key in keys]

    def _client(self) -> Any:
        """It waits as long as Retry-After asks, and otherwise longer after each failure."""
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
        )

    def _reply(self, client: Any, request: Request) -> Reply:
        """llama-server, for one, leaves out the probabilities when it happens to draw half of a character."""
        for _ in range(1 if request.body.get("echo") else max(FEWEST_DRAWS, 1 + self.options.retries)):
            if (reply := self._attempts(client, request)).satisfies(request):
                break
        return reply

    def _attempts(self, client: Any, request: Request) -> Reply:
        import openai

        try:
            for _ in range(1 + self.options.retries):
                try:
                    return read_reply(json.loads(self._post(client, request)), request)
                except BrokenOffError as error:
                    problem = f"ended a reply early ({_printable(str(error))})"
                except UNREADABLE:
                    problem = "gave a reply that is incomplete or is not in the OpenAI protocol"
            if self.harmless is None:
                raise RefusedError(f"{self.url} {problem}.")
        except openai.APIStatusError as error:
            status, body = error.status_code, error.response.text.replace(client.api_key, "[key]")
            said = _printable(f"HTTP {status} {body}")
            if status in (400, 403, 422, 451) and blames_filter(body, request):
                return Reply(withheld=True)
            if status in (403, 451) and self._forbids_only(client, request):
                return Reply(withheld=True)
            if status == 500 and "Failed to parse input" in said:  # llama-server, of a reply that is not UTF-8
                return Reply()
            if status in (401, 403):
                problem = f"{self.url} refuses access. Put its key in ${self.options.api_key_env}."
                raise UnavailableError(problem) from None
            if status < 500 and status not in (408, 429):
                raise RefusedError(f"{self.url} refuses a request for {self.name}: {said}") from None
            problem = f"keeps failing: {said}"
        except openai.APIConnectionError as error:
            problem = "does not answer in time" if isinstance(error, openai.APITimeoutError) else "cannot be reached"
        raise UnavailableError(f"{self.url} {problem}. Check the server, and run this again to resume.") from None

    def _forbids_only(self, client: Any, request: Request) -> bool:
        """Tells a filter that gives no reason from a key that has expired: the key still works for another prompt."""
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


def _printable(said: str) -> str:
    return "".join(filter(str.isprintable, " ".join(said.split())))[:300]
