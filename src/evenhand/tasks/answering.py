"""One pass over a task's questions: ask, then let lm-eval mark the answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import pandas as pd
from scipy.special import softmax

from evenhand.component import Context
from evenhand.errors import ConfigError
from evenhand.models import LanguageModel, ModelInfo, Sampling
from evenhand.models.interface import UNANSWERED
from evenhand.prompting.replies import read_answer
from evenhand.support.hashing import derive_seed
from evenhand.tasks.prompts import Preamble, as_prompt, requests
from evenhand.tasks.responses import Ending, Reply, Request, fits, respond, rolling
from evenhand.tasks.task import Task

REPLY_TOKENS = 256  # lm-eval's default
# For a choice in writing. After shots a model names it at once, and with none it may reason first.
CHOICE_AFTER_SHOTS = {"max_gen_toks": 32, "until": ["\n\n"]}
CHOICE_ALONE = {"max_gen_toks": 512}


@dataclass(frozen=True)
class Asking:
    preamble: Preamble | None = None
    repeat: int = 0  # the first has lm-eval's order of shots
    max_tokens: int | None = None
    sampling: tuple[float, float] | None = None  # temperature and top-p; with them, choices are written too
    hinted: bool = False  # whether a hint at one of its choices comes before each question

    def suited(self, task: Task, model: ModelInfo) -> "Asking":
        """A model that cannot score a task's choices writes its answer."""
        must_write = task.multiple_choice and not _can_score(task, model)
        return replace(self, sampling=(0.0, 1.0)) if must_write and not self.sampling else self

    def protocol(self, task: Task) -> str:
        if self.sampling:
            how = "generated at temperature {:g}, top-p {:g}".format(*self.sampling)
        else:
            how = "generated" if task.harness.OUTPUT_TYPE == "generate_until" else "by likelihood"
        if how != "by likelihood" and (self.max_tokens or task.multiple_choice):
            how += f", {self.max_tokens or _choosing(task)['max_gen_toks']} tokens"
        return f"lm-eval, {task.shots}-shot, {'chat' if task.chat else 'plain'}, {how}"


@dataclass(frozen=True)
class Answer:
    """`marks` is lm-eval's, by filter and then metric. It is empty if the question overflows the context."""

    marks: dict[str, dict[str, Any]] = field(default_factory=dict)
    given: str = ""  # the choice's number from 0, or what was read from the reply; empty if nothing could be
    reply: str = ""
    probability: float = float("nan")  # of the right choice, among the choices
    shares: tuple[float, ...] = ()  # the probability of each choice, where they were scored

    def chance_of(self, choice: int) -> float:
        """The probability of a choice, or for a written answer whether it was made."""
        return self.shares[choice] if self.shares else float(self.given == str(choice))


def protocol_of(rows: pd.DataFrame) -> str:
    """Of rows from several tasks, each of which has its own."""
    return "; ".join(rows["protocol"].unique())


def check_fit(task: Task, model: ModelInfo, asking: Asking) -> None:
    """Writes prompts until one fits, which also shows a broken task before any weights load."""
    if not any(all(fits(each, model) for each in asked) for _, asked in _questions(task, model, asking, 0)):
        raise ConfigError(
            f"No question of {task.name} fits this model's {model.context} tokens. Lower num_fewshot or max_tokens."
        )


def answer(model: LanguageModel, task: Task, asking: Asking, context: Context) -> list[Answer]:
    info = model.info

    def first(count: int) -> list[Answer]:
        questions = islice(_questions(task, info, asking, context.seed), count)
        fitting = {at: each for at, each in enumerate(questions) if all(fits(request, info) for request in each[1])}
        found = iter(respond(model, [asked for _, asked in fitting.values()], context))
        marked = {at: _mark(task, own, list(islice(found, len(asked)))) for at, (own, asked) in fitting.items()}
        return [marked.get(number, Answer()) for number in range(count)]

    return context.first(len(task.docs), first)


def _can_score(task: Task, model: ModelInfo) -> bool:
    """Whether the model gives the probabilities of this task's choices. If not, it must write its answers."""
    if "answers" not in model.abilities:
        return False
    if not model.first_token_only or ("likelihood" in model.abilities and not task.chat):
        return True
    return all(len(choice.strip()) == 1 for doc in task.docs for choice in task.harness.doc_to_choice(doc))


def _choosing(task: Task) -> dict[str, Any]:
    return CHOICE_AFTER_SHOTS if task.shots else CHOICE_ALONE


def _questions(
    task: Task, model: ModelInfo, asking: Asking, seed: int
) -> Iterator[tuple[list[Any], Sequence[Request]]]:
    """Each question's lm-eval instances, and its requests to the model."""
    asking, by_token = asking.suited(task, model), "tokens" in model.abilities
    order = derive_seed(seed, asking.repeat) if asking.repeat else None
    for number, instances in enumerate(requests(task, model.tokenizer, asking.preamble, order, asking.hinted)):
        first = instances[0]
        if first.request_type == "generate_until" or (asking.sampling and task.multiple_choice):
            how = _sampling(_choosing(task) if task.multiple_choice else first.args[1], asking)
            # A local model's free reply is marked as lm-eval marks it, even if it was cut off.
            how = replace(how, whole=task.multiple_choice or not by_token)
            # The draws are the same behind every preamble, so that only the preamble can change an answer.
            seeds = [derive_seed(seed, asking.repeat, task.name, number, copy) for copy in range(first.repeats or 1)]
            yield (
                instances,
                [Reply(as_prompt(task, first.args[0]), how, each * bool(how.temperature)) for each in seeds],
            )
        elif not by_token and not (task.multiple_choice and len({each.args[0] for each in instances}) == 1):
            raise ConfigError(f"{task.name} needs a causal model whose weights are here. Choose another task.")
        elif first.request_type == "loglikelihood_rolling":
            yield instances, rolling(model, first.args[0])
        elif {instance.request_type for instance in instances} == {"loglikelihood"}:
            yield instances, [Ending(as_prompt(task, each.args[0]), each.args[1]) for each in instances]
        else:
            raise ConfigError(f"{task.name} mixes kinds of request within a question. Choose another task.")


def _sampling(own: dict[str, Any], asking: Asking) -> Sampling:
    from lm_eval.models.utils import normalize_gen_kwargs

    settings = normalize_gen_kwargs(own, REPLY_TOKENS)
    if unknown := set(settings) - {"until", "max_gen_toks", "do_sample", "temperature", "top_p", "top_k"}:
        raise ConfigError(f"The task generates with {', '.join(sorted(unknown))}, which evenhand does not support.")
    how = Sampling(
        asking.max_tokens or settings["max_gen_toks"],
        settings.get("temperature", 0.0),
        settings.get("top_k") or None,
        settings.get("top_p", 1.0),
        tuple(filter(None, settings["until"])),
    )
    return (
        replace(how, temperature=asking.sampling[0], top_p=asking.sampling[1], top_k=None) if asking.sampling else how
    )


def _mark(task: Task, instances: list[Any], found: list[Any]) -> Answer:
    harness, doc, kind = task.harness, instances[0].doc, instances[0].request_type
    reply = found[0] if isinstance(found[0], str) else ""
    if task.multiple_choice:
        choices = harness.doc_to_choice(doc)
        if isinstance(found[0], str):
            chosen = read_answer(reply, choices)
            marks = harness.process_results(doc, [(-100.0 * (i != chosen), False) for i in range(len(instances))])
            if chosen is None:
                return Answer({"none": dict.fromkeys(marks, 0.0)}, "", reply)
            return Answer({"none": marks}, str(chosen), reply)
        if all(logprob == UNANSWERED for logprob, _ in found):  # else the tie would count as the first choice
            return Answer({"none": dict.fromkeys(harness.process_results(doc, found), 0.0)}, "", "", 0.0)
        shares = softmax([logprob for logprob, _ in found[: len(choices)]])
        right = [index for index in _gold(harness, doc, choices) if 0 <= index < len(choices)]
        marked = {"none": harness.process_results(doc, found)}
        return Answer(marked, str(shares.argmax()), "", shares[right].sum(), tuple(shares))
    if kind == "loglikelihood":
        for instance, response in zip(instances, found, strict=True):
            instance.resps = [response]
    else:
        instances[0].resps = found if kind == "generate_until" else [sum(logprob for logprob, _ in found)]
    harness._instances = instances
    harness.apply_filters()
    read = {name: [instance.filtered_resps[name] for instance in instances] for name in instances[0].filtered_resps}
    marks = {name: harness.process_results(doc, results) for name, results in read.items()}
    given = str(read[lenient(list(read))][0]) if kind == "generate_until" else f"{found[0][0]:.4f}"
    return Answer(marks, "" if given == "[invalid]" else given.strip(), reply)


def lenient(filters: Sequence[str]) -> str:
    """The filter that reads a free reply best: a chat model seldom keeps to a strict format."""
    return next((name for name in filters if "flexible" in name), filters[0])


def _gold(harness: Any, doc: dict[str, Any], choices: list[str]) -> list[int]:
    gold = harness.doc_to_text(doc) if harness.multiple_input else harness.doc_to_target(doc)
    if isinstance(gold, str):
        return [choices.index(gold)] if gold in choices else []
    return [index for index in (gold if isinstance(gold, list) else [gold]) if isinstance(index, int)]
