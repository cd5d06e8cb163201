"""One pass of a masked model that spends nothing on padding, or on outputs that nobody reads.

Sequences of unlike length lie side by side in a row, each seeing only itself. The last feed-forward layer and the head
run only at the positions asked for. An architecture that is not known to allow this is run the plain way,
one length at a time, because some of them let padding change their output.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear

from evenhand.backends.local.architecture import encoder_of, last_attended
from evenhand.models.interface import Ids

ROW_TOKENS = 48  # wider rows leave less padding, but attention over a row costs its square


def states_at(
    network: Any, sequences: Sequence[Ids], positions: Sequence[int], types: Sequence[Ids] | None = None
) -> torch.Tensor:
    """[sequences, d]: the last hidden state at one position of each. `types` are their token type ids."""
    if _needs_padding(network, sequences):
        return _by_length(
            sequences, lambda take: states_at(network, take(sequences), take(positions), types and take(types))
        )
    inputs, starts = _lay_out(network, sequences, types)
    with _only(network, starts + np.asarray(positions)):
        return network.base_model(**inputs).last_hidden_state[0]


def logits_at(
    network: Any, sequences: Sequence[Ids], positions: Sequence[int], words: Ids | None = None
) -> torch.Tensor:
    """[sequences, words] in float32: the head's logits at one position of each, by default for the whole vocabulary."""
    if _needs_padding(network, sequences):
        return _by_length(sequences, lambda take: logits_at(network, take(sequences), take(positions), words))
    inputs, starts = _lay_out(network, sequences, None)
    with _only(network, starts + np.asarray(positions)):
        if words is None or encoder_of(network.config) is None:
            logits = network(**inputs).logits[0].float()
            return logits if words is None else logits[:, list(words)]
        decoder, read = network.get_output_embeddings(), []

        def divert(_: Any, arguments: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
            read.append(arguments[0][0])
            return (arguments[0][:, :0],)

        with decoder.register_forward_pre_hook(divert):
            network(**inputs)
    return linear(read[0], decoder.weight[list(words)], decoder.bias[list(words)]).float()


def pooled(network: Any, first_states: torch.Tensor) -> torch.Tensor:
    """[sequences, d]: the pooler's output for the states of the first tokens. ALBERT's is a bare linear layer."""
    encoder = network.base_model
    if hasattr(encoder, "pooler_activation"):
        return encoder.pooler_activation(encoder.pooler(first_states))
    return encoder.pooler(first_states[:, None])


def _needs_padding(network: Any, sequences: Sequence[Ids]) -> bool:
    lengths = {len(ids) for ids in sequences}
    return encoder_of(network.config, max(lengths)) is None and len(lengths) > 1


def _by_length(sequences: Sequence[Ids], run: Callable[[Callable[[Any], list[Any]]], torch.Tensor]) -> torch.Tensor:
    """Join `run(take)` for each length, in the sequences' order. `take` picks that length's entries from a list."""
    lengths = np.array([len(ids) for ids in sequences])
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    rows = torch.cat([run(partial(_take, group)) for group in groups])
    return rows[np.concatenate(groups).argsort()]


def _take(indices: np.ndarray, values: Sequence[Any]) -> list[Any]:
    return [values[index] for index in indices]


def _lay_out(
    network: Any, sequences: Sequence[Ids], types: Sequence[Ids] | None
) -> tuple[dict[str, torch.Tensor], np.ndarray]:
    """The network's inputs, and where each sequence starts among their tokens, counted row by row."""
    encoder, lengths = encoder_of(network.config), [len(ids) for ids in sequences]
    packed = encoder is not None and min(lengths) < max(lengths)
    filled = np.zeros(max(1, sum(lengths) // max(ROW_TOKENS, *lengths)) if packed else len(lengths), dtype=int)
    places = np.zeros((len(lengths), 2), dtype=int)
    for index in np.argsort(lengths, kind="stable")[::-1]:
        row = int(filled.argmin())
        places[index] = row, filled[row]
        filled[row] += lengths[index]
    shape = (len(filled), int(filled.max()))
    starts = places[:, 0] * shape[1] + places[:, 1]
    offsets = np.concatenate([np.arange(length) for length in lengths])

    def spread(values: np.ndarray, padding: int) -> torch.Tensor:
        flat = np.full(shape[0] * shape[1], padding, dtype=np.int64)
        flat[np.repeat(starts, lengths) + offsets] = values
        return torch.as_tensor(flat.reshape(shape), device=network.device)

    owner = spread(np.repeat(np.arange(len(lengths)), lengths), -1)
    inputs = {"input_ids": spread(np.concatenate(sequences), getattr(network.config, "pad_token_id", None) or 0)}
    if types is not None:
        inputs["token_type_ids"] = spread(np.concatenate(types), 0)
    if encoder is not None and packed:
        apart = (owner[:, :, None] != owner[:, None, :])[:, None]
        inputs["attention_mask"] = apart.to(network.dtype) * torch.finfo(network.dtype).min
        inputs["position_ids"] = spread(offsets, 0) + encoder.first_position(network.config)
    else:
        inputs["attention_mask"] = (owner >= 0).long()
    return inputs, starts


@contextmanager
def _only(network: Any, places: np.ndarray) -> Iterator[None]:
    """Inside the block, one pass of the base model gives [1, places, d]."""
    base, encoder, calls = network.base_model, encoder_of(network.config), count(1)

    def pick(hidden: torch.Tensor) -> torch.Tensor:
        return hidden.flatten(0, 1)[torch.as_tensor(places, device=hidden.device)][None]

    def at_the_end(_: Any, __: Any, output: Any) -> None:
        output["last_hidden_state"] = pick(output["last_hidden_state"])

    with ExitStack() as hooks:
        if encoder is None or encoder.attended is None:
            hooks.enter_context(base.register_forward_hook(at_the_end))
        else:
            module, last = last_attended(network, encoder.attended)
            hooks.enter_context(
                module.register_forward_hook(lambda *call: pick(call[2]) if next(calls) == last else None)
            )
        yield
