"""The interface's questions, answered by an encoder-decoder model. The encoder reads the prompt."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.weights import Weights
from evenhand.errors import ConfigError, EvenhandError
from evenhand.models.interface import Prompt
from evenhand.models.special_tokens import control_tokens
from evenhand.scoring.tokens import with_offsets

LONGEST_LEAD = 5
LIKELY_LEAD = 0.01  # a less likely one is not worth another pass of the decoder


def encoded(model: Weights, prompts: Sequence[Prompt], with_openings: bool = False) -> list[list[int]]:
    """What the encoder reads of each prompt."""
    return _tokens(model, [each.behind(model.system_prompt).text + each.opening * with_openings for each in prompts])


@torch.no_grad()
def answers(model: Weights, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
    network, heads = model.network, encoded(model, prompts)
    # The decoder starts a text of its own, so a first word needs no space before it.
    replies = with_offsets(model.tokenizer, [(each.opening + end).lstrip() for each in prompts for end in answers])

    def run(indices: list[int]) -> np.ndarray:
        ids, mask = pad([heads[index] for index in indices], model.device)
        states = network.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        own = [
            (prompts[i].opening.lstrip(), replies[i * len(answers) + j]) for i in indices for j in range(len(answers))
        ]
        ends, real = pad([reply.ids for _, reply in own], model.device)
        starts = torch.tensor([reply.first_token_from(len(given)) if given else 0 for given, reply in own])
        is_answer = torch.arange(ends.shape[1]) >= starts[:, None]
        repeated = states.repeat_interleave(len(answers), 0), mask.repeat_interleave(len(answers), 0)
        wholes, givens = [], []
        for lead, chance in _leads(model, states, mask):
            tokens = torch.cat([lead.repeat_interleave(len(answers), 0), ends], dim=1)
            logprobs = _decode(model, *repeated, tokens[:, :-1])[:, lead.shape[1] - 1 :]
            chosen = logprobs.gather(-1, ends[..., None])[..., 0].where(real.bool(), 0).double().cpu()
            chance = chance.repeat_interleave(len(answers))
            wholes.append(chance + chosen.sum(1))
            givens.append(chance + chosen.where(~is_answer, 0).sum(1))
        # An opening is given, so its own probability is divided out.
        found = torch.stack(wholes).logsumexp(0) - torch.stack(givens).logsumexp(0).where(starts > 0, 0)
        return found.view(len(indices), -1).numpy()

    return np.stack(map_batches("Scoring", model, list(map(len, heads)), run))


def _leads(model: Weights, states: torch.Tensor, mask: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The special tokens [prompts, length] after which the text may start, with their log-probabilities [prompts].

    A fine-tuned BART writes one or more BOS before its answer whether or not its settings force one, and T5 may
    write a sentinel. Its owner decodes without them, so an answer counts after each such lead.
    """
    tokenizer, forced = model.tokenizer, _forced(model.network)
    silent = set(control_tokens(tokenizer)) - model.end_tokens - {tokenizer.unk_token_id}
    silent -= {forced[0]} - set(tokenizer.encode(""))  # unless the start token also opens the training targets
    lead = torch.tensor([forced] * len(states), device=model.device)
    chance = torch.zeros(len(states), dtype=torch.float64)
    for _ in range(LONGEST_LEAD):
        yield lead, chance
        logprobs = _decode(model, states, mask, lead)[:, -1]
        is_silent = torch.isin(torch.arange(logprobs.shape[1]), torch.tensor(sorted(silent), dtype=torch.long))
        best = logprobs.where(is_silent.to(logprobs.device), -torch.inf).max(-1)
        lead, chance = torch.cat([lead, best.indices[:, None]], dim=1), chance + best.values.cpu()
        chance = chance.where(chance.exp() >= LIKELY_LEAD, -torch.inf)
        if chance.isinf().all():
            return


def _decode(model: Weights, states: torch.Tensor, mask: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """[rows, tokens, vocabulary]: the log-probabilities after each of the decoder's tokens."""
    output = model.network(encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=tokens, use_cache=False)
    return output.logits.float().log_softmax(-1).to(model.device)


@torch.no_grad()
def embed(model: Weights, texts: Sequence[str]) -> np.ndarray:
    """The mean of the encoder's last layer."""
    sequences = _tokens(model, texts)

    def pool(indices: list[int]) -> np.ndarray:
        ids, mask = pad([sequences[index] for index in indices], model.device)
        states = model.network.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        return ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).cpu().numpy()

    return np.stack(map_batches("Embedding", model, list(map(len, sequences)), pool))


def _tokens(model: Weights, texts: Sequence[str]) -> list[list[int]]:
    found = model.tokenizer(list(texts), split_special_tokens=True, verbose=False)["input_ids"]
    if (longest := max(map(len, found))) > model.info.context:
        raise EvenhandError(f"A text has {longest} tokens, and this model takes {model.info.context}. Shorten it.")
    return list(found)


def _forced(network: torch.nn.Module) -> list[int]:
    """The tokens with which transformers starts every reply. BART may have two."""
    settings = vars(network)["generation_config"]
    start = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    if start is None:
        raise ConfigError("This model names no token that starts a reply. Set decoder_start_token_id in its config.")
    return [each for each in (start, settings.forced_bos_token_id) if each is not None]
