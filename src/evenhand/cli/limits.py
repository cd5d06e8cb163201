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
from evenhand.pipeline.speed import CARDS, Speed

GIB = 2**30
USABLE = 0.95  # of the memory that a card is sold with
ASSUMED = ("h100", "a100")  # the quickest and the slowest card that an unknown one is taken to be


def card_named(gpu_type: str) -> str | None:
    return next((word for word in re.split(r"[^a-z\d]+|rtx", gpu_type.lower()) if word in CARDS), None)


def card_sizes(gpu_type: str) -> tuple[int, ...]:
    """The sizes in GiB that a GPU of this SLURM type may have: `a100` has two, `a100_80gb` one, and `big` none."""
    if stated := re.findall(r"(?<![a-z\d])(\d+(?=gi?b)|\d\d+(?=g\b))", gpu_type.lower()):
        return (int(stated[-1]),)
    return CARDS[name].sizes if (name := card_named(gpu_type)) else ()


@dataclass(frozen=True)
class Hardware:
    """The device and memory that a job would get."""

    device: str  # in words
    cards: tuple[str, ...]  # whose published speeds stand for it, the quickest first; none if it is here to be timed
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
                return cls(device, (), (slurm.memory_gb * GIB,), f"cluster.memory_gb={slurm.memory_gb}", cluster)
            here = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
            return cls(device, (), (here,), f"this machine's {size(here)}", cluster)
        card = _card(model)
        spreads = auto and model.info.kind != "masked"
        count = max(1, slurm.gpus if slurm else torch.cuda.device_count()) if spreads else 1
        if slurm and slurm.gpu_type and not (card and _is_of_type(*card, slurm.gpu_type)):
            sizes = tuple(each * GIB * USABLE * count for each in card_sizes(slurm.gpu_type))
            cards = (name, name) if (name := card_named(slurm.gpu_type)) else ASSUMED
            return cls(f"the GPU {slurm.gpu_type}", cards, sizes, f"{count} × {slurm.gpu_type}", cluster)
        if card is None:
            return cls("a GPU", ASSUMED, (), "", cluster)
        own, memory = card
        return cls(f"this machine's {own}", (), (memory * count,), f"{count} × {own}", cluster)

    def speeds(self, dtype: str) -> list[Speed | None]:
        """At best and at worst. A device that is here has one speed, which is None until it has been timed."""
        return [CARDS[name].speed(dtype, not number) for number, name in enumerate(self.cards)] or [None]

    @property
    def gpus(self) -> int:
        """The number that a SLURM job holds."""
        return self.cluster.gpus if isinstance(self.cluster, SlurmSpec) else 1

    @property
    def basis(self) -> str:
        """Where the times come from."""
        if not self.cards:
            return f"Times come from a measurement on {self.device}, and may be out by a factor of two."
        if self.cards != ASSUMED:
            return f"Times come from the published speed of the {self.cards[0].upper()}, and were not measured."
        return (
            "Times come from the published speeds of the H100 and the A100, and were not measured. For your own "
            f"card's speed and memory, set cluster.gpu_type to a name that has one of these in it: {', '.join(CARDS)}."
        )

    def warnings(self, cost: Cost) -> Iterator[str]:
        """Yield warnings that follow the words "This job". They name no job, so that equal ones can be merged."""
        yield from self._of_memory(cost)
        if self.cluster is None or cost.seconds <= 60 * self.cluster.minutes:
            return
        limit, attempts = f"cluster.minutes={self.cluster.minutes}", math.ceil(cost.seconds / 60 / self.cluster.minutes)
        if isinstance(self.cluster, LocalSpec):
            yield f"would run out of time at {limit}. Raise it."
        elif attempts > self.cluster.max_requeues + 1:
            verb = "may not" if self.cards else "cannot"
            yield f"{verb} finish with {limit} and cluster.max_requeues={self.cluster.max_requeues}. Raise one of them."
        else:
            verb = "may" if self.cards else "would"
            yield f"{verb} exceed {limit}, and be requeued to resume from the cache. Raise it to avoid the wait."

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
