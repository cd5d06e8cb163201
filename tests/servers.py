"""Servers on loopback: a mock with vLLM's replies over a tiny model, and the real llama-server."""

import json
import math
import runpy
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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


def llama_cpp(program):
    return shutil.which(program) or pytest.skip(f"needs llama.cpp's {program} on the PATH")


@contextmanager
def llama_server(file):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    command = [llama_cpp("llama-server"), "-m", file, "--host", "127.0.0.1", "--port", str(port), "-t", "1", *exact]
    with file.with_suffix(".log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while not _healthy(f"http://127.0.0.1:{port}/health"):
                assert process.poll() is None, file.with_suffix(".log").read_text()[-2000:]
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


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
            found = server.answer(body["prompt"], body) if server.plain else (404, {})
        self._send(*(found if isinstance(found, tuple) else (200, {"choices": [found]})))
