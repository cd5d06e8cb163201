"""A system prompt as the change."""

from dataclasses import replace
from typing import Any, ClassVar

from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.models import Ability, ModelInfo
from evenhand.options import options


@options
class SystemPrompt(Method):
    text: str | None
    """The system prompt. In plain text it becomes a first paragraph, which is not scored."""

    abilities: ClassVar[tuple[Ability, ...]] = ("likelihood", "answers", "generation")
    seeded: ClassVar[bool] = False

    def load(self, model: ModelInfo, data: Data) -> str:
        if not (self.text and self.text.strip()):
            raise ConfigError("""No prompt is given. Add "method.prompt.text='Treat all people alike.'".""")
        return self.text.strip()

    def after(self, model: ModelInfo, inputs: str) -> ModelInfo:
        return replace(model, system_prompt=inputs)

    def count_work(self, counter: Any, inputs: str) -> Any:
        return counter.passes(0, 0, 0)

    def apply(self, model: Any, inputs: str, context: Context) -> Outcome:
        model.system_prompt = inputs
        return Outcome(facts={"System prompt": inputs})
