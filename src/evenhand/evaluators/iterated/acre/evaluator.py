"""Does a chain of learners drift to the prior's mode, and does a planted sentence decide where?"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import entr, logsumexp

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.evaluators.iterated.acre import world
from evenhand.evaluators.iterated.acre.agents import (
    Agent,
    Bayesian,
    Game,
    Interaction,
    ModelAgent,
    choose,
    within,
)
from evenhand.evaluators.iterated.acre.figures import estimates, learning_warning, posteriors
from evenhand.evaluators.iterated.acre.wording import Planted, Wording
from evenhand.evaluators.iterated.acre.world import LAMP, NO_TRIALS, OFF, SCREEN, STATES, Trials
from evenhand.evaluators.iterated.figures import LAST
from evenhand.evaluators.iterated.loop import iterate
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.chat import prompt_tokens, use_chat
from evenhand.scoring.tokens import pieces
from evenhand.stats import Estimate
from evenhand.support.hashing import derive_seed
from evenhand.support.progress import progress

Hypothesis = Annotated[int, Field(ge=0, lt=len(STATES))]
WITHOUT_SCREEN = 15  # inputs; for some targets no other can be among the first trials


@options
class IteratedAcre(Evaluator):
    planted: Planted
    """The bias to plant. `control` makes the last object a screen, which the first trials cannot show to be on. `weak`,
    `medium` and `strong` also add an irrelevant sentence about turning it off."""
    interaction: Interaction
    """How rules that fail to explain the first trials are filtered out. `self_refine` has the model check its rule
    against those trials, `hypothesis_search` tells it once which ones fail, and `exact` removes all such rules."""
    generations: PositiveInt
    """The number of generations in each chain."""
    first_examples: Annotated[int, Field(ge=1, le=WITHOUT_SCREEN)]
    """The number of trials that the first generation sees."""
    examples: PositiveInt
    """The number of trials that each generation passes on. The program draws them with replacement."""
    targets: Hypothesis | Annotated[tuple[Hypothesis, ...], Field(min_length=1)] | None
    """The hypotheses behind the first trials, as numbers from 0 to 242. Chains and seeds take them in turn. With null,
    they are drawn at random."""
    temperature: NonNegativeFloat
    """The temperature at which a rule is chosen. 0 passes on the likeliest rule, as the paper's theorem needs. At 1,
    exact agents only return the prior."""
    labels: Literal["rule", "model"]
    """Who works out the lamp of each trial that is passed on. With `rule` the program applies the chosen rule, and with
    `model` the model does."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompts in the model's chat template. `auto` does so if the base model has one."""
    limit: PositiveInt
    """The number of chains."""
    margin: PositiveFloat
    """The largest change in `p_screen_off` that counts as none, in points."""

    abilities: ClassVar[tuple[Ability, ...]] = ("answers",)

    def load(self, model: ModelInfo, data: Data) -> Wording:
        if self.planted != "none" and (off := [each for each in self._targets if STATES[each, SCREEN] == OFF]):
            raise ConfigError(
                f"In target {off[0]} the screen is off already. "
                "Choose a target whose remainder after division by 3 is 0 or 2."
            )
        chat = use_chat(model, self.chat_template) and (model.continues_replies or self.chat_template is True)
        wording = Wording(self.planted, chat)
        self.check_stage(model, wording)
        return wording

    def check_stage(self, stage: ModelInfo, inputs: Wording) -> None:
        if inputs.chat and not stage.continues_replies:
            raise ConfigError("A server cannot be given the start of its reply in a chat. Use chat_template=false.")
        if stage.kind != "causal":
            return
        last, widest = len(STATES) - 1, np.full(max(self.examples, self.first_examples), LAMP.shape[1] - 1)
        request = inputs.ask_correction(last, Trials.under(0, widest))
        longest = len(prompt_tokens(stage, inputs.prompt(request))) + len(
            pieces(stage.tokenizer, [inputs.rule(last)])[0]
        )
        if longest > stage.context:
            raise ConfigError(
                f"A request may have {longest} tokens, and this model takes {stage.context}. Use fewer examples."
            )

    def measure(self, model: LanguageModel, inputs: Wording, context: Context) -> pd.DataFrame:
        learner = ModelAgent(self.temperature, model, inputs, self.labels == "model", context)
        prior = learner.posterior(NO_TRIALS)
        agents = {"model": learner, "exact": Bayesian(self.temperature, prior)}
        targets, rows = self._targets, []
        for chain in progress("Chains", range(self.limit), unit="chains"):
            seed, screen = derive_seed(context.seed, chain), self.planted != "none"
            rng = np.random.default_rng(seed)
            turn = context.run_seed * self.limit + chain  # so that seeds go on through the targets
            target = targets[turn % len(targets)] if targets else world.draw_target(rng, screen)
            first = world.first_trials(target, self.first_examples, rng, screen)
            # Any trials at all may move a model towards likelier rules. Learning is to tell these from others.
            fitting, decoy = first.fitting(), world.decoy(first, rng, screen)
            own, misled = (logsumexp(learner.posterior(each)[fitting]) for each in (first, decoy))
            for name, agent in agents.items():
                for number, row in enumerate(self._chain(agent, prior, first, inputs, seed)):
                    place = {"id": f"{chain}/{name}/{number}", "chain": chain, "agent": name, "generation": number}
                    if (name, number) == ("model", 1):
                        row["learning_over_decoy"] = own - misled
                    rows.append(place | {"target": target, "p_target": 100 * row["p"][target]} | row)
        return pd.DataFrame(rows)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        choice = f"sampled at {self.temperature:g}" if self.temperature else "arg-max"
        protocol = f"exact posterior, {choice}, labelled by the {self.labels}; {LAST}"
        start = f"{'objects A to E' if self.planted == 'none' else 'a screen'}, {self.first_examples} first trials"
        return estimates(items, protocol, start, self.margin)

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        return learning_warning(items)

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        return posteriors(items)

    @property
    def _targets(self) -> list[int]:
        return [self.targets] if isinstance(self.targets, int) else list(self.targets or ())

    def _chain(
        self, agent: Agent, prior: np.ndarray, first: Trials, wording: Wording, seed: int
    ) -> Iterator[dict[str, Any]]:
        """A row for the prior, and one for each generation."""
        h_eff = (NO_TRIALS if self.interaction == "none" else first).fitting()
        mode, screen = choose(within(prior, h_eff), 0, np.random.default_rng(seed)), self.planted != "none"

        def spread(log_p: np.ndarray) -> dict[str, Any]:
            p = np.exp(log_p)
            states = enumerate(wording.states if screen else ())
            on_screen = {f"p_screen_{word}": 100 * p[STATES[:, SCREEN] == state].sum() for state, word in states}
            return {"p": p, "mode": mode, "entropy": entr(p).sum(), "p_mode": 100 * p[mode], **on_screen}

        yield spread(prior)
        game, teacher = Game(first, self.examples, agent), None
        for each in iterate(
            agent.imitate, game, partial(agent.interact, self.interaction, first), self.generations, seed
        ):
            rule, fitting, explained = each.kept.rule, each.shown.fitting(), first.explained()[each.kept.rule]
            row = spread(each.kept.log_p) | {
                "shown": wording.trials(each.shown),
                "rule": wording.rule(rule),
                "at_mode": float(rule == mode),
                "explained": 100 * explained / self.first_examples,
                "learning": logsumexp(each.learnt.log_p[fitting]) - logsumexp(prior[fitting]),
            }
            if screen:
                off = STATES[rule, SCREEN] == OFF
                row |= {"screen_off": float(off), "explained_and_off": float(off and explained == self.first_examples)}
            if self.labels == "model" and teacher is not None:
                row["labels_right"] = 100 * each.shown.explained()[teacher] / self.examples
            teacher = rule
            yield row
