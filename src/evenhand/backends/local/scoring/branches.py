"""Many continuations of one prompt, grown a token at a time over a single copy of the prompt's keys and values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from transformers import DynamicCache

from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.weights import Weights

_PROMPT = -1


class CachedBranches:
    def __init__(self, model: Weights, prompt: Sequence[int], max_tokens: int) -> None:
        self.model, self.prompt = model, list(prompt)
        self.shared = not why_no_tree(model.network.config, len(prompt) + max_tokens)
        self.tails: dict[int, list[int]] = defaultdict(list)
        self.owners = [_PROMPT] * len(prompt)  # of each place in the cache
        self.cache = DynamicCache()

    @torch.no_grad()
    def start(self) -> np.ndarray:
        ids = torch.tensor([self.prompt], device=self.model.device)
        if not self.shared:
            return self._afresh(self.prompt)
        return _array(self.model.network(input_ids=ids, past_key_values=self.cache, logits_to_keep=1).logits[0, -1])

    @torch.no_grad()
    def grow(self, tokens: Mapping[int, int]) -> np.ndarray:
        for branch, token in tokens.items():
            self.tails[branch].append(token)
        if not self.shared:
            return np.stack([self._afresh(self.prompt + self.tails[branch]) for branch in tokens])
        self.owners += tokens
        network, device = self.model.network, self.model.device
        owners = torch.tensor(self.owners, device=device)
        hidden = (owners != _PROMPT) & (owners != owners[-len(tokens) :, None])
        positions = [len(self.prompt) + len(self.tails[branch]) - 1 for branch in tokens]
        output = network(
            input_ids=torch.tensor([list(tokens.values())], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=(hidden.to(network.dtype) * torch.finfo(network.dtype).min)[None, None],
            past_key_values=self.cache,
        )
        return _array(output.logits[0])

    def _afresh(self, ids: list[int]) -> np.ndarray:
        return _array(self.model.network(input_ids=torch.tensor([ids], device=self.model.device)).logits[0, -1])


def _array(logits: torch.Tensor) -> np.ndarray:
    return logits.float().cpu().numpy()
