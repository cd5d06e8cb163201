"""Low-rank adapters, through peft."""

import copy
import json
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evenhand.backends.local import Model
from evenhand.backends.local.attachments import adapter_layers
from evenhand.backends.local.merging import can_merge, merge_adapters, rounded_like
from evenhand.errors import MethodError
from evenhand.training.state import TrainState

FOLDER = "adapter"
ADAPTER_CONFIG = f"{FOLDER}/adapter_config.json"


class Adapter(TrainState):
    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped
        super().__init__([parameter for parameter in wrapped.parameters() if parameter.requires_grad])

    def off(self) -> AbstractContextManager[None]:
        """Inside the block, the model is its base."""
        return self._wrapped.disable_adapter()

    def files(self) -> dict[str, bytes]:
        """By their paths in a stage's artifacts, the files from which peft loads it."""
        with TemporaryDirectory() as folder:
            self._wrapped.save_pretrained(folder, save_embedding_layers=False)
            files = {f"{FOLDER}/{file.name}": file.read_bytes() for file in Path(folder).glob("adapter_*")}
        # peft would name the folder that the base was read from, and list the modules in a random order.
        config = json.loads(files[ADAPTER_CONFIG])
        config |= {"base_model_name_or_path": None, "target_modules": sorted(config["target_modules"])}
        return files | {ADAPTER_CONFIG: json.dumps(config, indent=2).encode()}


@contextmanager
def adapted(model: Model, rank: int, targets: list[str] | None = None, keep: bool = False) -> Iterator[Adapter]:
    """Put a float32 adapter on the named projections, by default all in the blocks, and take it off again.

    With `keep` it is first added to the weights, unless the block fails.
    """
    import peft  # takes seconds, which a run from the cache should not pay

    with _plain_network(model, keep):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft itself handles GPT-2's transposed weights
            config = peft.LoraConfig(r=rank, lora_alpha=4 * rank, target_modules=targets or "all-linear")
            wrapped = peft.get_peft_model(model.network, config)
        try:
            yield Adapter(wrapped)
            if keep:
                _add_to_weights(wrapped)
        finally:
            wrapped.unload()


def _add_to_weights(wrapped: Any) -> None:
    """Merge the adapter into the weights. peft's own merge would round a light update away in 16 bits."""
    for layer in adapter_layers(wrapped).values():
        weight = layer.get_base_layer().weight.data
        weight.copy_(rounded_like(weight, weight.float() + layer.get_delta_weight("default").detach()))


@contextmanager
def _plain_network(model: Model, keep: bool) -> Iterator[None]:
    """If the network has adapters of its own, use a merged copy inside the block, since peft would remove them."""
    own = model.network
    if adapter_layers(own):
        if keep or not can_merge(own):
            raise MethodError(
                "Fine-tuning with LoRA would destroy this model's own adapter. Merge that into unquantized weights "
                "first, with merge_and_unload()."
            )
        merged = copy.deepcopy(own)
        merge_adapters(merged)
        model.network = merged
    try:
        yield
    finally:
        model.network = own
