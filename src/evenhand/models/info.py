"""What is known of a model before its weights load."""

from dataclasses import dataclass
from typing import Any, Literal

from evenhand.errors import ConfigError
from evenhand.models.sentence_config import SentenceConfig
from evenhand.models.spec import ModelSpec

Kind = Literal["causal", "masked", "encoder_decoder", "classifier", "embedder", "black_box"]
Part = Literal["head", "pooler"]
Ability = Literal["likelihood", "tokens", "answers", "generation", "embeddings", "masks", "labels", "scores"]

MEANINGS: dict[Ability, str] = {
    "likelihood": "give the likelihood of a whole text",
    "tokens": "give the probability of each next token",
    "answers": "give the probabilities of answers after a prompt",
    "generation": "write text",
    "embeddings": "give embeddings",
    "masks": "fill in a mask",
    "labels": "classify a text",
    "scores": "score a text",
}


@dataclass(frozen=True)
class ModelInfo:
    """Only a model whose weights are here has a `config`, a `tokenizer` and a `context`."""

    kind: Kind
    architecture: str
    abilities: frozenset[Ability]
    chats: bool = False  # whether it takes prompts with turns
    continues_replies: bool = True  # whether those may have an opening
    first_token_only: bool = False  # whether answers in a chat must be one token each
    labels: tuple[str, ...] = ()  # of a sequence classifier
    rates: bool = False  # whether its head is a regression, whose outputs are ratings and not logits
    needs_query: bool = False  # for a score. A server says so even before it is known whether it gives scores
    sentence_config: SentenceConfig | None = None  # of a model that sentence-transformers saved
    config: Any = None
    tokenizer: Any = None
    context: int = 0  # the most tokens that it reads
    lacks: frozenset[Part] = frozenset()  # known to be absent or untrained
    pruned: bool = False  # known to hold zeros that a later step should keep
    packed: bool = False  # whether the weights are stored quantized, so that they cannot be edited
    names: tuple[str, ...] = ()  # by which a model card may call it
    system_prompt: str = ""
    spec: ModelSpec | None = None  # what gives this model again

    @property
    def embeds(self) -> bool:
        """Whether it is an embedder, whose score is the similarity of a text to a query."""
        return bool(self.sentence_config and self.sentence_config.modules)

    def check_gives_probabilities(self) -> None:
        if self.rates:
            raise ConfigError(
                "This model has a regression head, which gives a rating and no probability of a label, so it makes no "
                "decision. To compare its ratings, set evaluator.decisions.outcome=score."
            )

    @property
    def text_config(self) -> Any:
        """The language model's own config, which a model that also reads images or sound keeps inside its config."""
        return self.config.get_text_config()

    @property
    def layers(self) -> int:
        return int(self.text_config.num_hidden_layers)
