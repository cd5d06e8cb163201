"""Servers on loopback: a mock with vLLM's replies over a tiny model, and three real ones."""

import json
import math
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest
import tiny
import torch

TEMPLATE = (
    "{{ bos_token }}{% for each in messages %}{{ each.role }}: {{ each.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def chat_model(seed=0, **changes):
    model = tiny.model_for(seed=seed, **changes)
    model.tokenizer.chat_template = TEMPLATE
    return model


def write_gguf(model, file, **options):
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/write_gguf.py"))
    return script["write"](model.network, model.tokenizer, file, **options)


def _need(found, what):
    """Skips the test if something is not installed. CI installs everything, so there the test fails."""
    if not found:
        (pytest.fail if os.environ.get("EVENHAND_TEST_SERVERS") else pytest.skip)(f"needs {what}")
    return found


def llama_cpp(program):
    return _need(shutil.which(program), f"llama.cpp's {program} on the PATH")


@contextmanager
def llama_server(file, folder, *flags):
    """This and the next two keep their files in `folder`, and yield the model's options."""
    port, exact = _free_port(), ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    command = [llama_cpp("llama-server"), "-m", file, "--host", "127.0.0.1", "--port", port, "-t", "1", *exact]
    with _running([*command, *flags], f"http://127.0.0.1:{port}/health", folder, {}):
        yield _spec(port, "tiny")


@contextmanager
def ollama(file, folder):
    program, port = _need(shutil.which("ollama"), "ollama on the PATH"), _free_port()
    # Without OLLAMA_NO_CLOUD it asks ollama.com for recommendations as it starts. Its models go under HOME.
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(f"FROM {file.resolve(strict=True)}\nPARAMETER num_thread 1\n")
    with _running([program, "serve"], f"http://127.0.0.1:{port}/api/version", folder, settings) as environment:
        subprocess.run([program, "create", "tiny"], cwd=folder, env=environment, check=True, capture_output=True)
        yield _spec(port, "tiny")


@contextmanager
def transformers_serve(checkpoint, folder):
    _need(find_spec("fastapi") and find_spec("uvicorn"), "fastapi and uvicorn, which the dev extra has")
    port, program = _free_port(), [sys.executable, "-m", "transformers.cli.transformers", "serve"]
    command = [*program, checkpoint, "--host", "127.0.0.1", "--port", port, "--device", "cpu"]
    settings = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with _running(command, f"http://127.0.0.1:{port}/health", folder, settings):
        yield _spec(port, str(checkpoint))


def _free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return str(free.getsockname()[1])


def _spec(port, name):
    return {"base_url": f"http://127.0.0.1:{port}/v1", "name_or_path": name, "client": {"retries": 1}}


@contextmanager
def _running(command, health, folder, settings):
    """The server gets none of the user's settings, and is ended together with the processes that it started."""
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "LD_LIBRARY_PATH")}
    environment = kept | {"HOME": str(folder), "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"} | settings
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment, process_group=0) as process,
    ):
        try:
            while not _healthy(health):
                assert process.poll() is None, log.read_text()[-2000:]
                time.sleep(0.1)
            yield environment
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _healthy(url):
    try:
        return httpx.get(url).status_code == 200
    except httpx.TransportError:
        return False


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Scripted(_Server):
    """`answer(prompt, body)` gives a choice, or a status with its body. It takes plain text only if `plain` is set."""

    def __init__(self, answer, plain=False):
        super().__init__(_ScriptedHandler)
        self.answer, self.plain, self.seen, self.headers = answer, plain, [], []

    def spec(self, **client):
        return {"base_url": self.url, "name_or_path": "scripted", "client": {"retries": 0} | client}


class Routes(_Server):
    """`routes` has a function for each path, which gives the reply's body, or a status with its body."""

    def __init__(self, **routes):
        super().__init__(_RoutesHandler)
        self.routes, self.seen = routes, []

    spec = Scripted.spec


def choice(content, ending="stop", top=None, **message):
    """`top` has the probabilities of the likeliest first tokens."""
    listed = [{"token": token, "logprob": math.log(share) if share else -9999} for token, share in (top or {}).items()]
    logprobs = {"content": [listed[0] | {"top_logprobs": listed}]} if listed else None
    return {"finish_reason": ending, "message": {"content": content} | message, "logprobs": logprobs}


class Mock(_Server):
    """`fault(number)` may give a status, "drop" or "abort" for a request. `says` replaces the model's own text."""

    def __init__(self, model, echo=True, logprobs=True, says=None, key=None):
        super().__init__(_Handler)
        self.model, self.echo, self.logprobs, self.says, self.key = model, echo, logprobs, says, key
        self.fault, self.seen, self.served, self.keys, self.lock = lambda number: None, [], [], set(), threading.Lock()

    def spec(self, **client):
        return {"base_url": self.url, "name_or_path": "tiny", "client": {"top_logprobs": tiny.VOCABULARY} | client}

    @torch.no_grad()
    def reply(self, body):
        tokenizer, chat = self.model.tokenizer, "messages" in body
        if chat:
            ids = tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True, return_dict=False)
        else:
            ids = tokenizer.encode(body["prompt"])
        logprobs = self.model.network(torch.tensor([ids])).logits[0].log_softmax(-1)
        best = logprobs[-1].topk(body.get("top_logprobs") or body.get("logprobs") or 1)
        top = list(zip(tokenizer.batch_decode(best.indices[:, None]), best.values.tolist(), strict=True))
        text, ending = self.says(body) if self.says else (top[0][0], "length")
        choice = {"index": 0, "finish_reason": ending, "logprobs": None}
        choice |= {"message": {"role": "assistant", "content": text}} if chat else {"text": text}
        if body.get("logprobs") and self.logprobs and chat:
            listed = [{"token": token, "logprob": value} for token, value in top]
            choice["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
        elif body.get("logprobs") and self.logprobs:
            echoed = ids if body.get("echo") and self.echo else []
            own = [logprobs[place - 1, token].item() if place else None for place, token in enumerate(echoed)]
            choice["logprobs"] = {
                "tokens": [*(tokenizer.decode([token]) for token in echoed), top[0][0]],
                "token_logprobs": [*own, top[0][1]],
                "top_logprobs": [*[None] * len(echoed), dict(top)],
            }
        return {"choices": [choice], "usage": {"prompt_tokens": len(ids), "completion_tokens": 1}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"].removeprefix("Bearer ")
        with server.lock:
            server.seen.append((time.monotonic(), body))
            server.keys.add(key)
            fault = server.fault(len(server.seen)) or (401 if server.key not in (None, key) else None)
            if fault == "drop":
                return
            if isinstance(fault, int):
                self._send(fault, {"error": {"message": f"No luck with the key {key}"}})
                return
            reply = server.reply(body)
            if fault == "abort":
                reply["choices"][0]["finish_reason"] = "abort"
            server.served.append(json.dumps(body))
        self._send(200, reply)

    def _send(self, status, reply):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "1.2" if status == 429 else "0.01")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class _ScriptedHandler(_Handler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.seen.append(body)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        if "messages" in body:
            found = server.answer(body["messages"][-1]["content"], body)
        else:
            found = server.answer(body["prompt"], body) if server.plain and "prompt" in body else (404, {})
        self._send(*(found if isinstance(found, tuple) else (200, {"choices": [found]})))


class _RoutesHandler(_Handler):
    def do_POST(self):
        body, route = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.path.split("/")[2]
        self.server.seen.append((route, body))
        found = self.server.routes.get(route, lambda _: (404, {}))(body)
        self._send(*(found if isinstance(found, tuple) else (200, found)))
