"""What scoring and generation would cost, counted from tokens. No weights are loaded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from statistics import fmean

import torch

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.memory import CPU_BUDGET, GPU_BUDGET, LARGEST_BUDGET, replies_at_once
from evenhand.backends.local.model import BUDGETS
from evenhand.backends.local.scoring.tree import CPU_CHUNK, build_tree
from evenhand.backends.local.shape import Shape, weight_bytes, weightless
from evenhand.models import ModelInfo, Prompt
from evenhand.scoring.prompts import answer_tokens, behind_system, writing_tokens
from evenhand.scoring.reading import encode_scored
from evenhand.scoring.tokens import encode, pieces

COUNTED_TEXTS = 500  # in a row, which then stand for any more
DRAW_BYTES = 60  # that drawing a token reads and writes for each word of the vocabulary
PADDING = 1.15  # tokens in a padded batch, for each real one
_PEAKS = ("memory", "batch_memory")


@dataclass(frozen=True)
class Work:
    """`a + b` is one piece of work after the other, and `a * n` is the same work n times. Neither adds up memory."""

    forward: float = 0  # tokens through all blocks
    backward: float = 0  # tokens back through all blocks
    tuned: float = 0  # those of them that run in float32 and give every weight a gradient
    head: float = 0  # rows through the output head, in either direction
    passes: float = 0  # through all blocks, in either direction; each reads every weight, however few its tokens
    attended: float = 0  # pairs of a token and one that it attends to
    products: float = 0  # other multiplications, in float32
    streamed: float = 0  # bytes that other arithmetic reads and writes
    memory: float = 0  # bytes that it needs beside the weights
    batch_memory: float = 0  # further bytes of one pass, which a smaller batch would lower

    def __add__(self, other: "Work") -> "Work":
        both = {each.name: (getattr(self, each.name), getattr(other, each.name)) for each in fields(self)}
        return Work(**{name: max(pair) if name in _PEAKS else sum(pair) for name, pair in both.items()})

    def __mul__(self, times: float) -> "Work":
        if not times:
            return Work()
        return Work(**{name: value * (1 if name in _PEAKS else times) for name, value in vars(self).items()})

    def holding(self, size: float) -> "Work":
        """With so many more bytes held throughout."""
        return replace(self, memory=self.memory + size)


class WorkCounter:
    """Counts the work of one stage's model. Most methods stand for a question of `LanguageModel`.

    Attributes:
        model: The stage with its tokenizer and modules, and with no weights.
    """

    def __init__(self, info: ModelInfo, device: str, dtype: str) -> None:
        self.info, self.device, self.dtype = info, device, dtype
        self.model = Model(weightless(info), info.tokenizer)
        self.shape = Shape.of(info, self.model.network)
        self.itemsize: int = getattr(torch, dtype).itemsize
        self.weights = weight_bytes(info, self.shape, self.itemsize)
        self.budget = CPU_BUDGET if device == "cpu" else GPU_BUDGET

    def passes(self, tokens: float, rows: float, span: float, at_once: float | None = None) -> Work:
        """Tokens through the blocks, `at_once` in a pass and each attending to `span`, and rows through the head."""
        if not tokens:
            return Work()
        shape, size = self.shape, min(tokens, at_once or self.budget)
        states = size * (4 * shape.inner + 8 * shape.width + self._keys_and_values * (self.info.kind != "masked"))
        logits = 2 * size * rows / tokens * shape.vocabulary
        memory = (states + logits) * self.itemsize
        return Work(tokens, head=rows, passes=math.ceil(tokens / size), attended=tokens * span, batch_memory=memory)

    def scores(self, sequences: Sequence[Sequence[int]], starts: Sequence[int] | None = None) -> Work:
        """A prefix that several sequences share counts once, if the model can share it."""
        if not sequences:
            return Work()
        lengths = [len(ids) for ids in sequences]
        if why_no_tree(self.model.network.config, max(lengths)):
            return self.passes(sum(lengths), sum(lengths), fmean(lengths))
        tree, paths = build_tree([ids[:-1] for ids in sequences], [start - 1 for start in starts or [1] * len(lengths)])
        chunk = min(len(tree.token), CPU_CHUNK if self.device == "cpu" else self.budget)
        return self.passes(len(tree.token), len(set(chain(*paths))), chunk + float(tree.depth.mean()), chunk)

    def likelihoods(self, texts: Sequence[str]) -> Work:
        start = max(0, len(texts) - COUNTED_TEXTS) // 2
        some = encode(self.info.tokenizer, texts[start : start + COUNTED_TEXTS])
        return self.scores(*behind_system(self.info, some)) * (len(texts) / max(1, len(some)))

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> Work:
        if self.info.kind == "causal":
            return self.scores(*answer_tokens(self.info, prompts, answers))
        written = len(prompts) * sum(map(len, pieces(self.info.tokenizer, answers)))
        return self.embeddings([each.text for each in prompts]) + self.passes(written, written, 0)

    def generation(self, prompts: Sequence[Prompt], max_tokens: int) -> Work:
        """Every reply is taken to run to `max_tokens`."""
        if self.info.kind != "causal":
            return self.replies(pieces(self.info.tokenizer, [each.text for each in prompts]), max_tokens)
        return self.replies(writing_tokens(self.info, prompts), max_tokens)

    def replies(self, prompts: Sequence[Sequence[int]], max_tokens: int) -> Work:
        """The same for prompts in tokens."""
        if not prompts:
            return Work()
        count, length = len(prompts), fmean(map(len, prompts))
        rows = min(count, self._replies_at_once(length + max_tokens))
        reading = self.scores([[*prompt, 0] for prompt in prompts], list(map(len, prompts)))
        cached = self._keys_and_values * self.itemsize * (length + max_tokens)
        decoding = self.passes(count, count, length + max_tokens / 2, rows)
        decoding += Work(streamed=count * (DRAW_BYTES * self.shape.vocabulary + cached))
        work = reading + decoding * (max_tokens - 1)
        return replace(work, batch_memory=work.batch_memory + rows * (cached + 24 * self.shape.vocabulary))

    def masks(self, lengths: Sequence[int], words: int | None = None) -> Work:
        """Texts of these lengths with one mask each, read over so many `words` or over the whole vocabulary."""
        rows = len(lengths) * (words / self.shape.vocabulary if words else 1)
        run = 1 - 2 / 3 / self.shape.layers  # the last block's MLP runs only at the masks
        return self.passes(run * PADDING * sum(lengths), rows, max(lengths, default=0), BUDGETS * self.budget)

    def embeddings(self, texts: Sequence[str]) -> Work:
        special = self.info.tokenizer.num_special_tokens_to_add()
        lengths = [len(ids) + special for ids in pieces(self.info.tokenizer, texts)]
        return self.passes(PADDING * sum(lengths), 0, max(lengths, default=0))

    def scored(self, texts: Sequence[str], queries: Sequence[str] | None) -> Work:
        lengths = [len(each["input_ids"]) for each in encode_scored(self.info, texts, queries)]
        return self.passes(sum(lengths), 0, max(lengths), 4 * self.budget)

    def beside(self, info: ModelInfo, count: Callable[["WorkCounter"], Work]) -> Work:
        """The work that `count` gives for a second model, which runs in float32."""
        other = WorkCounter(info, self.device, "float32")
        return Work(products=count(other).forward * other.shape.per_token, memory=other.weights)

    def in_main_memory(self, size: float) -> float:
        """How much of a copy in main memory is on the model's own device."""
        return size if self.device == "cpu" else 0

    def _replies_at_once(self, length: float) -> int:
        """A GPU is taken to have room for the largest budget."""
        config, on_cpu = self.info.text_config, self.device == "cpu"
        if why_no_tree(self.model.network.config, int(length)):
            return max(1, int(16 * self.budget // length))
        return replies_at_once(config, self.itemsize, on_cpu, self.budget if on_cpu else LARGEST_BUDGET, length)

    @property
    def _keys_and_values(self) -> int:
        """Numbers that one token leaves in the cache."""
        return 2 * self.shape.layers * self.shape.key_width
