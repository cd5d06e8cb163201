"""The options that name a model."""

import os
import re
from dataclasses import field
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, StrictInt

from evenhand.errors import ConfigError
from evenhand.options import options


def check_key_variable(name: str, usual: str) -> None:
    """Refuse a key in place of a variable's name, since options are recorded. The error does not repeat it."""
    # Many keys are valid names too, so a variable that is not set must look like one: words in capitals.
    if name not in os.environ and not re.fullmatch(r"[A-Z]{1,16}\d?(_[A-Z\d]{1,16})*", name):
        raise ConfigError(
            "api_key_env takes the name of an environment variable, and no variable has the name given. If you "
            f"gave the key itself, leave the option out and put the key in ${usual}."
        )


@options
class Client:
    api_key_env: str = "EVENHAND_API_KEY"
    """The environment variable that holds the server's key."""
    concurrency: PositiveInt = 8
    """The most requests at a time."""
    timeout: PositiveFloat = 120.0
    """Seconds to wait for one reply."""
    retries: NonNegativeInt = 6
    """How often a request is tried again after a rate limit, a server error or a lost connection."""
    top_logprobs: PositiveInt = 20
    """How many of the likeliest first tokens to ask for."""
    request: dict[str, Any] = field(default_factory=dict, hash=False)
    """Fields to add to every request, as in `model.client.request.reasoning_effort=low`. A null drops a field."""

    def __post_init__(self) -> None:
        check_key_variable(self.api_key_env, "EVENHAND_API_KEY")
        if own := sorted(self.request.keys() & {"model", "messages", "prompt", "stream"}):
            raise ConfigError(f"model.client.request cannot set {own[0]}, which evenhand decides. Leave it out.")


@options
class ModelSpec:
    name: str
    """The model's name in tables and reports, which `model=NAME` sets."""
    name_or_path: str | None
    """The model's id on the hub, or its folder."""
    revision: str | None = None
    """A branch, tag or commit on the hub. With null, the default branch is used."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The number format of the weights. `auto` is float32, or on a GPU bfloat16 for a model that is quantized or has
    more than about a billion weights."""
    device: str = "auto"
    """Where the model runs: `cpu`, `cuda` or `cuda:N`. `auto` uses every visible GPU (only the first for a masked
    model), or the CPU if there is none."""
    start_token: StrictInt | str | None = None
    """The text or id of the token that opens plain text for a causal model. With null, it is the token that opened
    documents in the model's training, as far as the tokenizer shows."""
    base: str | None = None
    """For an adapter, the model that it applies to. For a GGUF file, the model whose tokenizer to use."""
    base_url: str | None = None
    """The address of an OpenAI-compatible server, such as http://127.0.0.1:8080/v1."""
    client: Client = Client()
    """These options control how a server is asked."""
    backend: dict[str, Any] | None = field(default=None, hash=False)
    """A back end of your own. `_target_` names a subclass of `LanguageModel`, and the other keys are its arguments."""

    def __post_init__(self) -> None:
        check_device_kind(self.device)


def check_device_kind(device: str) -> None:
    if device.startswith("mps"):
        raise ConfigError(
            "Apple's GPUs (mps) lack float64, which evenhand needs. Run on the CPU, with model.device=cpu."
        )


def base_option(beside: ModelSpec | None) -> str:
    """The config key that names the base of an adapter or a GGUF file. Only a later stage has a model `beside` it."""
    return "method.checkpoint.base" if beside else "model.base"
