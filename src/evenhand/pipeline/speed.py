"""How fast a device would do some work: measured on this machine, or worked out from a card's published speed."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

import torch
from torch.nn.functional import gelu, layer_norm, linear

from evenhand.backends.local.memory import GPU_BUDGET
from evenhand.backends.local.scoring.tree import CPU_CHUNK
from evenhand.backends.local.shape import Shape
from evenhand.patches.products import quick_products
from evenhand.scoring.work import Work

FEW_ROWS = 16
LARGEST_MATRIX = {"cpu": 2**22, "gpu": 2**26}  # weights
# Matrices take turns until they fill this many bytes, since a model's weights do not stay in a processor's cache.
ROTATED_BYTES = 2**27
PROBE_SECONDS, MOST_REPEATS = 0.15, 12
CALLS_IN_BLOCK = 150  # small operations that take as long as a block's own Python
AROUND_PRODUCTS = 1.2  # a block's time over that of its MLP's products and activation, for as many weights


@dataclass(frozen=True)
class Speed:
    """Seconds for one of each."""

    product: float  # multiplication in a block
    head_product: float  # multiplication in the head, with its share of the softmax
    float32_product: float
    read: float  # weight that a pass reads
    call: float  # small operation
    byte: float

    def seconds(self, work: Work, shape: Shape) -> float:
        usual = max(work.forward + work.backward - 2 * work.tuned, 0)
        blocks = shape.per_token * (usual * self.product + 3 * work.tuned * self.float32_product) * AROUND_PRODUCTS
        attention = work.attended * 2 * shape.layers * shape.width * self.product * 2  # at half a product's speed
        each_pass = (shape.per_token + shape.per_row) * self.read + shape.layers * CALLS_IN_BLOCK * self.call
        other = work.products * self.float32_product + work.streamed * self.byte
        return blocks + attention + work.head * shape.per_row * self.head_product + work.passes * each_pass + other


@dataclass(frozen=True)
class Card:
    """A GPU as its maker's data sheet has it. Of several versions, the speeds are the slowest one's."""

    sizes: tuple[int, ...]  # GiB
    bfloat16: float  # dense teraflops; those of float32 if the card lacks bfloat16
    float32: float
    bandwidth: float  # GB a second

    def speed(self, dtype: str, at_best: bool) -> Speed:
        """Real work reaches only a share of a data sheet's figures. These shares are assumed, not measured."""
        products, memory, call = (0.6, 0.85, 3e-6) if at_best else (0.25, 0.4, 8e-6)
        narrow, wide = (2 / (teraflops * 1e12 * products) for teraflops in (self.bfloat16, self.float32))
        product, byte = wide if dtype == "float32" else narrow, 1 / (self.bandwidth * 1e9 * memory)
        return Speed(product, product, wide, getattr(torch, dtype).itemsize * byte, call, byte)


CARDS = {
    "p100": Card((16,), 9.3, 9.3, 732),
    "v100": Card((16, 32), 14, 14, 900),
    "t4": Card((16,), 8.1, 8.1, 300),
    "l4": Card((24,), 121, 30, 300),
    "a10": Card((24,), 125, 31, 600),
    "a10g": Card((24,), 70, 31, 600),
    "a30": Card((24,), 165, 10, 933),
    "a40": Card((48,), 150, 37, 696),
    "a5000": Card((24,), 111, 28, 768),
    "a6000": Card((48,), 155, 39, 768),
    "3090": Card((24,), 71, 36, 936),
    "4090": Card((24,), 165, 83, 1008),
    "l40": Card((48,), 181, 90, 864),
    "l40s": Card((48,), 362, 92, 864),
    "a100": Card((40, 80), 312, 19.5, 1555),
    "h100": Card((80,), 756, 51, 2000),
    "h200": Card((140,), 835, 60, 4800),
}


@torch.no_grad()
def calibrate(shape: Shape, device: torch.device, dtype: str) -> Speed:
    """Time about a second of matrix products at the model's width."""
    on_cpu, kind = device.type == "cpu", getattr(torch, dtype)
    inner = min(shape.inner, max(1, LARGEST_MATRIX["cpu" if on_cpu else "gpu"] // shape.width))
    rows, size = CPU_CHUNK if on_cpu else GPU_BUDGET, inner * shape.width
    count = max(2, min(ROTATED_BYTES // kind.itemsize, shape.in_blocks) // size)
    weights = torch.full((count, size), 1 / shape.width, dtype=kind, device=device)
    turns, states = cycle(weights), torch.linspace(-1, 1, rows * shape.width, device=device).view(rows, -1)
    narrow, wide = states.to(kind), weights[0].float().view(inner, -1)

    def block(tokens: int) -> torch.Tensor:
        hidden = gelu(linear(layer_norm(narrow[:tokens], [shape.width]), next(turns).view(inner, -1)))
        return linear(hidden, next(turns).view(-1, inner))

    def timed(work: Callable[[], object]) -> float:
        return _least_seconds(work, device)

    with quick_products():
        few, many = timed(lambda: block(FEW_ROWS)), timed(lambda: block(rows))
        head = timed(lambda: linear(narrow, next(turns).view(inner, -1)).float().logsumexp(-1))
        float32 = timed(lambda: linear(states, wide))
    one = states[0, :1]
    call = timed(lambda: [one + one for _ in range(100)]) / 100
    byte = timed(lambda: weights.mul_(1)) / (2 * weights.nbytes)
    each_row = max(many - few, many / 2) / (rows - FEW_ROWS)
    read = max((few - FEW_ROWS * each_row) / (2 * size), kind.itemsize * byte)
    return Speed(each_row / (2 * size), head / (rows * size), float32 / (rows * size), read, call, byte)


def _least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The best of a few tries, so that neither a first call nor another program counts."""
    best, end = math.inf, time.perf_counter() + PROBE_SECONDS
    for repeat in range(MOST_REPEATS):
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        start, used = time.perf_counter(), time.process_time()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        took, busy = time.perf_counter() - start, time.process_time() - used
        best = min(best, took, busy if device.type == "cpu" and busy else math.inf)
        if repeat and time.perf_counter() > end:
            break
    return best
