"""The interface's questions, answered by a model whose weights are here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from evenhand.models import Model
from evenhand.models.interface import Ability, LanguageModel, Pooling, Prompt, Sampling, Scores
from evenhand.scoring.chat import prompt_tokens, reply_text
from evenhand.scoring.embeddings import embed
from evenhand.scoring.generation import generate
from evenhand.scoring.labels import classify
from evenhand.scoring.likelihood import score, score_continuations, score_texts
from evenhand.scoring.seq2seq import Seq2Seq
from evenhand.scoring.tokens import pieces, with_offsets


def asking(model: Model | LanguageModel) -> LanguageModel:
    """Any stage, as something to put questions to."""
    if not isinstance(model, Model):
        return model
    return Seq2Seq(model) if model.info.kind == "encoder_decoder" else Local(model)


class Local(LanguageModel):
    def __init__(self, model: Model) -> None:
        self.model, self.chats, self.labels = model, model.info.chats, model.info.labels

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.model.info.abilities

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        return score_continuations(self.model, [lead] * len(texts), texts) if lead else score_texts(self.model, texts)

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        tokens = cache(lambda prompt: prompt_tokens(self.model.info, prompt))
        # A reply is tokenised whole, since its opening decides how the answer splits.
        replies = iter(with_offsets(self.model.tokenizer, [each.opening + end for each in prompts for end in answers]))
        sequences, starts = [], []
        for prompt in prompts:
            head = tokens(replace(prompt, opening=""))
            for _, reply in zip(answers, replies, strict=False):
                sequences.append(head + reply.ids)
                starts.append(len(head) + (reply.first_token_from(len(prompt.opening)) if prompt.opening else 0))
        return score(self.model, sequences, starts).logprob.reshape(len(prompts), len(answers))

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        info, tokenizer = self.model.info, self.model.tokenizer
        openings = pieces(tokenizer, [prompt.opening for prompt in prompts])
        heads = [prompt_tokens(info, each, written=True) + ids for each, ids in zip(prompts, openings, strict=True)]
        return [
            reply_text(tokenizer, head, ids) if prompt.is_chat else tokenizer.decode(ids, skip_special_tokens=True)
            for prompt, head, ids in zip(prompts, heads, generate(self.model, heads, seeds, how), strict=True)
        ]

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        """With the tokenizer's own special tokens, as in bias-bench. GPT-2 then gets no start token."""
        return embed(self.model, self.model.tokenizer(list(texts), split_special_tokens=True)["input_ids"], pooling)

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        return classify(self.model, texts)
