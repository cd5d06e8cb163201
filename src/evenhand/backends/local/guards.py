"""Checks on what goes into a network and what comes out of it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from evenhand.errors import DataError, EvenhandError

_READ = ("logits", "last_hidden_state", "pooler_output")


def not_finite(dtype: torch.dtype) -> EvenhandError:
    advice = "Its weights are broken, or training made them diverge. Check the checkpoint, or lower the learning rate."
    if dtype == torch.float16:
        advice = "It probably overflows float16. Use model.dtype=bfloat16 or model.dtype=float32."
    return EvenhandError(f"The model gives NaN or infinity for a text, so it cannot be measured. {advice}")


@contextmanager
def finite_outputs(network: Any) -> Iterator[None]:
    watched = {id(module): module for module in (network, network.base_model)}
    dtype = network.dtype

    def check(module: Any, _: Any, output: Any) -> None:
        if id(module) not in watched:  # a copy of the network inherits the hook, and may outlive the block
            return
        if isinstance(output, Mapping):
            output = [output.get(name) for name in _READ]
        values = output if isinstance(output, list | tuple) else [output]
        # The two extremes show any NaN or infinity, and need no mask as large as the logits.
        ends = [end for each in values if torch.is_tensor(each) and each.numel() for end in each.detach().aminmax()]
        if ends and not torch.stack([end.to(ends[0].device) for end in ends]).isfinite().all():
            raise not_finite(dtype)

    try:
        with ExitStack() as hooks:
            for module in watched.values():
                hooks.enter_context(module.register_forward_hook(check))
            yield
    finally:
        watched.clear()


def check_token(token: int, embeddings: int, tokenizer: Any) -> None:
    if token >= embeddings:
        raise DataError(
            f"The token {tokenizer.convert_ids_to_tokens(token)!r} has the id {token}, but the model has only "
            f"{embeddings} embeddings. Save the model with the tokenizer that it was trained with."
        )


@contextmanager
def embedded_tokens(network: Any, embeddings: int, tokenizer: Any) -> Iterator[None]:
    """Many tokenizers have added tokens that the model lacks, which do no harm until a text holds one."""

    def check(_: Any, arguments: tuple[torch.Tensor, ...]) -> None:
        if arguments and arguments[0].numel():
            check_token(int(arguments[0].max()), embeddings, tokenizer)

    with ExitStack() as hooks:
        if len(tokenizer) > embeddings:
            hooks.enter_context(network.get_input_embeddings().register_forward_pre_hook(check))
        yield
