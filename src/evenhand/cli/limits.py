"""Where a job would run, and whether its time and memory are enough there."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import torch

from evenhand.backends.local import Checkpoint
from evenhand.cli.cluster import LocalSpec, SlurmSpec
from evenhand.cli.terminal import size
from evenhand.errors import ConfigError
from evenhand.pipeline.cost import Cost

GIB = 2**30
USABLE = 0.95  # of the memory that a card is sold with
# The sizes in which each card is sold, in GiB.
CARDS = {
    **dict.fromkeys(("t4", "p100"), (16,)),
    **dict.fromkeys(("l4", "a10", "a10g", "a30", "a5000", "3090", "4090"), (24,)),
    **dict.fromkeys(("a40", "l40", "l40s", "a6000"), (48,)),
    "v100": (16, 32),
    "a100": (40, 80),
    "h100": (80,),
    "h200": (140,),
}


def card_sizes(gpu_type: str) -> tuple[int, ...]:
    """The sizes in GiB that a GPU of this SLURM type may have: `a100` has two, `a100_80gb` one, and `big` none."""
    name = gpu_type.lower()
    if stated := re.findall(r"(?<![a-z\d])(\d+(?=gi?b)|\d\d+(?=g\b))", name):
        return (int(stated[-1]),)
    return next((CARDS[word] for word in re.split(r"[^a-z\d]+|rtx", name) if word in CARDS), ())


@dataclass(frozen=True)
class Hardware:
    """The device and memory that a job would get."""

    device: str  # in words
    timed: bool  # whether this machine has such a device to calibrate
    sizes: tuple[float, ...]  # bytes of memory that the job may have, least first; empty if unknown
    memory: str  # the same in words
    cluster: LocalSpec | SlurmSpec | None = field(compare=False)

    @classmethod
    def of(cls, model: Checkpoint, cluster: LocalSpec | SlurmSpec | None, auto: bool = False) -> Self:
        """`auto` means model.device=auto, with which the model may be spread over several GPUs."""
        slurm = cluster if isinstance(cluster, SlurmSpec) else None
        if model.device.type == "cpu":
            device = f"this machine's CPU with {torch.get_num_threads()} thread(s)"
            if slurm:
                return cls(device, True, (slurm.memory_gb * GIB,), f"cluster.memory_gb={slurm.memory_gb}", cluster)
            here = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
            return cls(device, True, (here,), f"this machine's {size(here)}", cluster)
        card = _card(model)
        spreads = auto and model.info.kind != "masked"
        count = max(1, slurm.gpus if slurm else torch.cuda.device_count()) if spreads else 1
        if slurm and slurm.gpu_type and not (card and _is_of_type(*card, slurm.gpu_type)):
            sizes = tuple(each * GIB * USABLE * count for each in card_sizes(slurm.gpu_type))
            return cls(f"the GPU {slurm.gpu_type}", False, sizes, f"{count} × {slurm.gpu_type}", cluster)
        if card is None:
            return cls("a GPU", False, (), "", cluster)
        name, memory = card
        return cls(f"this machine's {name}", True, (memory * count,), f"{count} × {name}", cluster)

    def warnings(self, cost: Cost) -> Iterator[str]:
        """Yield warnings that follow the words "This job". They name no job, so that equal ones can be merged."""
        yield from self._of_memory(cost)
        if self.cluster is None or cost.seconds is None or cost.seconds <= 60 * self.cluster.minutes:
            return
        limit, attempts = f"cluster.minutes={self.cluster.minutes}", math.ceil(cost.seconds / 60 / self.cluster.minutes)
        if isinstance(self.cluster, LocalSpec):
            yield f"would run out of time at {limit}. Raise it."
        elif attempts > self.cluster.max_requeues + 1:
            yield f"cannot finish with {limit} and cluster.max_requeues={self.cluster.max_requeues}. Raise one of them."
        else:
            yield f"would exceed {limit}, and be requeued to resume from the cache. Raise it to avoid the wait."

    def _of_memory(self, cost: Cost) -> Iterator[str]:
        if not self.sizes:
            return
        advice = "model.dtype=bfloat16 or more memory" if cost.on_cpu else "a larger GPU, or more GPUs"
        # A CPU's memory runs out without an error that a run could answer with smaller batches.
        if (cost.memory if cost.on_cpu else cost.least_memory) > self.sizes[-1]:
            yield f"cannot fit in the memory of {self.memory}. Use a smaller model, {advice}."
        elif cost.least_memory > self.sizes[0]:
            yield f"would fit only the larger version of {self.memory}. Make sure that the cluster has that one."
        elif cost.memory > self.sizes[-1]:
            yield f"would fill the memory of {self.memory}, and continue more slowly with smaller batches."


def _card(model: Checkpoint) -> tuple[str, float] | None:
    """The name and memory of the model's GPU, if this machine has it."""
    try:
        model.check_device()
    except ConfigError:
        return None
    if model.device.type != "cuda":
        return None
    card = torch.cuda.get_device_properties(model.device)
    return card.name, card.total_memory


def _is_of_type(name: str, memory: float, gpu_type: str) -> bool:
    """Whether a card here, such as `NVIDIA A100-SXM4-80GB`, can stand for the cluster's type."""
    own, asked = (
        set(re.findall(r"[a-z]?\d+[a-z]?\b", re.sub("_|rtx", " ", each.lower()))) for each in (name, gpu_type)
    )
    sizes = card_sizes(gpu_type)
    return bool(own & asked) and (not sizes or any(math.isclose(each * GIB, memory, rel_tol=0.1) for each in sizes))
