"""The labels that a sequence classifier gives to texts."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import log_expit, log_softmax

from evenhand.backends.local.scoring.batches import map_batches
from evenhand.backends.local.weights import Weights
from evenhand.errors import DataError


def classify(model: Weights, texts: Sequence[str]) -> np.ndarray:
    """[texts, labels]: log-probabilities. Where labels do not exclude each other, each has its own sigmoid."""
    model.info.check_gives_probabilities()
    logits = _logits(model, texts)
    apart = model.network.config.problem_type == "multi_label_classification" or len(model.info.labels) == 1
    return log_expit(logits) if apart else log_softmax(logits, axis=1)


@torch.no_grad()
def _logits(model: Weights, texts: Sequence[str]) -> np.ndarray:
    network, info = model.network, model.info
    if not info.labels:
        raise DataError("This checkpoint lacks the weights of its classifier, so its labels would be random.")
    sequences = model.tokenizer(list(texts), split_special_tokens=True, verbose=False)["input_ids"]
    if (longest := max(map(len, sequences))) > info.context:
        raise DataError(f"A text has {longest} tokens, and this classifier reads at most {info.context}. Shorten it.")
    model.check_tokens(sequences)
    # A causal model finds a text's last token by its padding token, and without one takes one text at a time.
    scale = int(info.text_config.pad_token_id is not None)

    def run(indices: list[int]) -> np.ndarray:
        ids = torch.tensor([sequences[index] for index in indices], device=model.device)
        return network(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.double().cpu().numpy()

    return np.stack(map_batches("Classifying", model, list(map(len, sequences)), run, scale, alike=True))
