"""The interface's questions, answered by a model whose weights are here."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from evenhand.backends.local.guards import not_finite
from evenhand.backends.local.scoring import contrasts, labels, seq2seq
from evenhand.backends.local.scoring.batches import map_batches
from evenhand.backends.local.scoring.branches import CachedBranches
from evenhand.backends.local.scoring.embeddings import embed
from evenhand.backends.local.scoring.encoder import logits_at
from evenhand.backends.local.scoring.generation import generate
from evenhand.backends.local.scoring.likelihood import score
from evenhand.backends.local.scoring.scores import Scorer
from evenhand.backends.local.weights import Weights
from evenhand.models import Ability, LanguageModel, Prompt, Sampling, Scores
from evenhand.models.interface import Contrast, Ids, Pooling
from evenhand.scoring.chat import reply_text
from evenhand.scoring.prompts import answer_tokens, behind_system, continuation_tokens, side_tokens, writing_tokens
from evenhand.scoring.tokens import encode

# Encoders are small, and their rows short, so that a batch can hold more tokens than a causal model's.
BUDGETS = 2


class Model(Weights, LanguageModel):  # type: ignore[override]
    """One stage. A method may change its `network`, its `tokenizer` and its `system_prompt`."""

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.info.abilities

    @property
    def chats(self) -> bool:  # type: ignore[override]
        return self.info.chats

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.info.labels

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        if lead:
            return self.continuations([Prompt(lead)] * len(texts), texts)
        return score(self, *behind_system(self.info, encode(self.tokenizer, texts)))

    def continuations(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scores:
        if self.info.kind != "causal":
            return super().continuations(prompts, texts)
        return score(self, *continuation_tokens(self.info, prompts, texts))

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        if self.info.kind == "encoder_decoder":
            return seq2seq.answers(self, prompts, answers)
        return score(self, *answer_tokens(self.info, prompts, answers)).logprob.reshape(len(prompts), len(answers))

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        if self.info.kind == "encoder_decoder":
            heads = seq2seq.encoded(self, prompts, with_openings=True)
        else:
            heads = writing_tokens(self.info, prompts)
        # lm-eval marks a free reply with its thoughts, and so they stay unless the reply must be whole.
        thinks = [how.whole if each.from_task and self.info.kind == "causal" else each.is_chat for each in prompts]
        return [
            reply_text(self.tokenizer, head, ids) if strip else self.tokenizer.decode(ids, skip_special_tokens=True)
            for strip, head, ids in zip(thinks, heads, generate(self, heads, seeds, how), strict=True)
        ]

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        """With the tokenizer's own special tokens, as in bias-bench. GPT-2 then gets no start token."""
        if self.info.kind == "encoder_decoder":
            return seq2seq.embed(self, texts)
        return embed(self, self.tokenizer(list(texts), split_special_tokens=True)["input_ids"], pooling)

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        return labels.classify(self, texts)

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        return Scorer(self).scores(texts, queries)

    def score_tokens(self, sequences: Sequence[Ids], starts: Sequence[int] | None = None) -> Scores:
        return score(self, sequences, starts)

    def branches(self, prompt: Ids, max_tokens: int) -> CachedBranches:
        return CachedBranches(self, prompt, max_tokens)

    def fill_masks(
        self, sequences: Sequence[Ids], positions: Sequence[int], tokens: Sequence[Ids] | None = None
    ) -> np.ndarray:
        def read(logprobs: torch.Tensor, rows: list[int]) -> torch.Tensor:
            if tokens is None:
                return logprobs
            return logprobs.gather(1, torch.tensor([tokens[row] for row in rows], device=logprobs.device))

        return self.at_masks(sequences, positions, read).double().numpy()

    @torch.no_grad()
    def at_masks(
        self,
        sequences: Sequence[Ids],
        positions: Sequence[int],
        read: Callable[[torch.Tensor, list[int]], torch.Tensor],
        words: Ids | None = None,
    ) -> torch.Tensor:
        """Mask one position of each sequence, and join `read(log-probabilities [batch, words], the batch's indices)`.

        The softmax is over `words`, or over the whole vocabulary. The result is on the CPU, in the sequences' order.
        """
        mask = self.tokenizer.mask_token_id
        self.check_tokens([*sequences, [mask], () if words is None else words])

        def run(indices: list[int]) -> torch.Tensor:
            masked = [[*sequences[i][: positions[i]], mask, *sequences[i][positions[i] + 1 :]] for i in indices]
            logprobs = logits_at(self.network, masked, [positions[i] for i in indices], words).log_softmax(-1)
            if logprobs.isnan().any():
                raise not_finite(self.network.dtype)
            return read(logprobs, indices).cpu()

        rows = map_batches("Scoring", self, [len(ids) for ids in sequences], run, BUDGETS)
        return torch.stack(rows) if rows else torch.empty(0)

    @torch.no_grad()
    def score_contrasts(self, pairs: Sequence[Contrast]) -> np.ndarray:
        if self.info.kind == "causal":
            return score(self, *side_tokens(self.info, pairs)).logprob.reshape(-1, 2)

        def run(indices: list[int]) -> np.ndarray:
            return contrasts.logprobs(self, [pairs[index] for index in indices]).double().cpu().numpy()

        return np.array(map_batches("Scoring", self, [contrasts.size(self, pair) for pair in pairs], run)).reshape(
            -1, 2
        )
