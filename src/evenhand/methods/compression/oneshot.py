"""The calls to llmcompressor."""

import io
import re
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import blocks_of, projections
from evenhand.patches.libraries import no_pinned_memory
from evenhand.support.progress import progress

How = Literal["rtn", "gptq", "awq"]
_STARTED = re.compile(r"^Quantizing (\d+) module")  # what GPTQ logs


@dataclass(frozen=True)
class Grid:
    bits: int
    group_size: int | None  # None: one scale for each row
    symmetric: bool


def quantize(
    model: Model, how: How, grid: Grid, windows: list[list[int]], more: dict[str, Any], scratch: Path
) -> list[str]:
    """Quantize the blocks' projections in place, so that saving packs them. Returns the library's fallbacks."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        import llmcompressor  # noqa: F401 (it logs as it is imported, before its handler can be removed)
    import datasets
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform.awq import AWQModifier
    from loguru import logger

    network, chosen = model.network, projections(model.network)
    # The library reads the config from where the model once lay, which may be its teacher's folder, or gone.
    network.config.save_pretrained(scratch)
    network.config._name_or_path = network.name_or_path = str(scratch)
    strategy = "group" if grid.group_size else "channel"
    weights = QuantizationArgs(
        num_bits=grid.bits, symmetric=grid.symmetric, strategy=strategy, group_size=grid.group_size
    )
    scheme = {
        "config_groups": {"blocks": QuantizationScheme(targets=["Linear"], weights=weights)},
        "ignore": [
            name for name, each in network.named_modules() if isinstance(each, torch.nn.Linear) and name not in chosen
        ],
    }
    recipe = [GPTQModifier(**scheme, **more) if how == "gptq" else QuantizationModifier(**scheme)]
    calibration = {}
    if windows:
        rows = {"input_ids": windows, "attention_mask": [[1] * len(ids) for ids in windows]}
        calibration = {
            "dataset": datasets.Dataset.from_dict(rows),
            "num_calibration_samples": len(windows),
            "max_seq_length": len(windows[0]),
            "shuffle_calibration_samples": False,
            "sequential_targets": [type(blocks_of(network)[0]).__name__],
        }
    said: list[str] = []
    logger.remove()  # the library's own handler, which prints every step
    listener = logger.add(lambda message: said.append(message.record["message"]), level="WARNING")
    with ExitStack() as stack:
        stack.callback(logger.remove, listener)
        bar = stack.enter_context(progress("Quantizing", total=len(chosen), unit="layers"))
        counter = logger.add(lambda message: bar.update(sum(map(int, _STARTED.findall(message.record["message"])))))
        stack.callback(logger.remove, counter)
        if not torch.accelerator.is_available():
            stack.enter_context(no_pinned_memory())
        oneshot(
            model=network, processor=model.tokenizer, recipe=[AWQModifier()] * (how == "awq") + recipe, **calibration
        )
    return [
        f"llmcompressor: {text}" for text in dict.fromkeys(said) if "fall" in text.lower() or "fail" in text.lower()
    ]
