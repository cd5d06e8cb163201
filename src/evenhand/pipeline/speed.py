"""How fast this machine would do some work, from about a second of matrix products at a model's width."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

import torch
from torch.nn.functional import gelu, layer_norm, linear

from evenhand.backends.local.scoring.tree import CPU_CHUNK
from evenhand.backends.local.shape import Shape
from evenhand.backends.local.weights import GPU_BUDGET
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


@torch.no_grad()
def calibrate(shape: Shape, device: torch.device, dtype: str) -> Speed:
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
