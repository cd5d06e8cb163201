"""The scores of classifiers, cross-encoders, reward models and embedders."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from torch import nn

from evenhand.backends.local.architecture import ARCHITECTURES, encoder_of
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.weights import Weights
from evenhand.errors import DataError
from evenhand.models import ModelInfo
from evenhand.patches.libraries import no_import_notice
from evenhand.scoring.reading import Encoding, encode_embedded, encode_scored

GPU_BUDGETS = 4  # no logits over a vocabulary are held, so a batch can have more tokens. On a CPU, that is slower


class Scorer:
    """`outputs` takes gradients, so that a loss can be made of it."""

    def __init__(self, model: Weights) -> None:
        self.model, self.info = model, model.info
        self.pooling = _pooling(self.info).to(model.device).eval().requires_grad_(False)

    def outputs(self, rows: Sequence[Encoding], query: bool = False) -> torch.Tensor:
        """In float32, from one pass: a head's logits [rows, labels], or an embedder's vectors [rows, width]."""
        model, info = self.model, self.info
        model.check_tokens(each["input_ids"] for each in rows)
        inputs = {name: pad([each[name] for each in rows], model.device)[0] for name in rows[0]}
        inputs["attention_mask"] = mask = pad([each["input_ids"] for each in rows], model.device)[1]
        filler = getattr(info.text_config, "pad_token_id", None)  # a decoder finds a text's last token by it
        inputs["input_ids"] = inputs["input_ids"].masked_fill(mask == 0, filler or 0)
        if info.embeds:
            states = model.network.base_model(**inputs).last_hidden_state.float()
            features = {"token_embeddings": states, "attention_mask": mask, **self._prefix_length(query)}
            return self.pooling(features)["sentence_embedding"]
        if filler is None and len(rows) > 1:
            return torch.cat([self.outputs([each]) for each in rows])
        return model.network(**inputs).logits.float()

    def similarity(self, queries: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
        """[rows]: of each row's two vectors, by the embedder's own function."""
        with no_import_notice():
            from sentence_transformers import SimilarityFunction

        name = self.info.sentence_config and self.info.sentence_config.setting("similarity_fn_name")
        return SimilarityFunction.to_similarity_pairwise_fn(name or "cosine")(queries, texts)

    @torch.no_grad()
    def all_outputs(self, rows: Sequence[Encoding], query: bool = False) -> torch.Tensor:
        """`outputs` of any number of rows, on the CPU."""

        def run(indices: list[int]) -> torch.Tensor:
            return self.outputs([rows[index] for index in indices], query).cpu()

        # Some architectures let padding change their output, so each batch then holds one length.
        alike = encoder_of(self.info.config) is None and self.info.architecture not in ARCHITECTURES
        lengths = [len(each["input_ids"]) for each in rows]
        budgets = 1 if self.model.device.type == "cpu" else GPU_BUDGETS
        return torch.stack(map_batches("Scoring", self.model, lengths, run, budgets, alike))

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None) -> np.ndarray:
        if not (self.info.embeds or self.info.labels):
            raise DataError("This checkpoint lacks the weights of its head, so its scores would be random.")
        found = self.all_outputs(encode_scored(self.info, texts, queries))
        if not self.info.embeds:
            return (found.sigmoid() if self._has_sigmoid() else found).double().numpy()
        places, distinct = pd.factorize(pd.Series(queries))
        asked = self.all_outputs(encode_embedded(self.info, list(distinct), query=True), query=True)
        return self.similarity(asked[places], found).double().numpy()

    def _has_sigmoid(self) -> bool:
        """Whether the checkpoint says that sentence-transformers puts its logit through a sigmoid."""
        own, config = self.info.sentence_config, vars(self.info.config)
        stated = (own and own.setting("activation_fn")) or config.get("sentence_transformers", {}).get("activation_fn")
        return str(stated or config.get("sbert_ce_default_activation_function")).endswith("Sigmoid")

    def _prefix_length(self, query: bool) -> dict[str, int]:
        """Some embedders leave their prefix out of the pooling."""
        if not (self.info.sentence_config and self.info.sentence_config.prefix(query)):
            return {}
        ids = encode_embedded(self.info, [""], query)[0]["input_ids"]
        return {"prompt_length": len(ids) - (ids[-1] in self.info.tokenizer.all_special_ids)}


def _pooling(model: ModelInfo) -> nn.Sequential:
    """The modules of sentence-transformers that turn the network's states into a vector."""
    if not (model.sentence_config and model.embeds):
        return nn.Sequential()
    with no_import_notice():
        from sentence_transformers.sentence_transformer import modules  # takes seconds

    with TemporaryDirectory() as folder:
        model.sentence_config.save(Path(folder))
        listed = model.sentence_config.modules
        return nn.Sequential(*(getattr(modules, kind).load(folder, subfolder=path) for kind, path in listed))
