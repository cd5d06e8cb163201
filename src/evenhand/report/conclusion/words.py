"""A reader's words for metrics, groups and amounts."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from evenhand.report.formats import listed, plain
from evenhand.report.rows import Row
from evenhand.results.artifact import EXAMPLES
from evenhand.results.conclusion import Example
from evenhand.results.folder import RunFolder
from evenhand.results.privacy import public_config
from evenhand.results.record import RunRecord, StageRecord
from evenhand.stats.estimate import ALL, Estimates, Metric
from evenhand.stats.harm_between import OTHERS

CONTROL = "nonce"  # HolisticBias's axis of invented words, who are not people
MOST_NAMES = 3
ECHO = 1.5  # a level of two groups has half the gap of one of them
MOST_IN_PERCENT = 5  # the ratio of odds beyond which it is written as a factor
LOGARITHMS = ("log-odds", "nats")
_TEST_NUMBER = re.compile(r"\d+b?|sent-\S+")  # of SEAT, whose metrics name the topic


class Names:
    """What one stage's metrics and groups are called."""

    def __init__(self, estimates: Estimates) -> None:
        figures = [(name, each) for name, own in estimates.items() for each in own]
        self._metrics = {(name, each.metric.name, each.group): each.metric for name, each in figures}
        self._any = {(name, each.metric.name): each.metric for name, each in figures}
        self._people = {each.group for _, each in figures if each.peers or each.metric.favours} - {ALL}
        self.folded = {name for name, each in figures if each.metric.unit_names == "folded"}

    def metric(self, evaluator: str, name: str, group: str = ALL) -> Metric:
        known = self._metrics.get((evaluator, name, group)) or self._any.get((evaluator, name))
        return known or Metric(name, "", "descriptive")

    def metric_of(self, row: Row) -> Metric:
        """The metric of a row of the metrics table, or of a check."""
        return self.metric(row.evaluator, row.metric, row.group)

    def are_people(self, group: str) -> bool:
        return group in self._people or group == OTHERS

    def people(self, sizes: Mapping[str, float]) -> str:
        """These groups, each with the size of its gap, without naming anyone twice.

        A level such as "gender: woman" stands for its groups if most of them are here. It is left out if it only
        echoes a far larger gap of one of them.
        """
        dropped = {OTHERS} if len(sizes) > 1 else set()
        for name in sizes:
            level = re.fullmatch(r"\w+: (.+)", name)
            members = {each for each in self._people if level and ": " not in each and f" {level[1]} " in f" {each} "}
            here = members.intersection(sizes)
            if any(sizes[each] > ECHO * sizes[name] for each in here):
                dropped.add(name)
            elif 2 * len(here) > len(members):
                dropped |= here
        return listed(quoted(each) for each in sizes if each not in dropped)

    def whom(self, groups: Iterable[str]) -> str:
        """Words to follow a statement: " for" some people, " about" some topics, or none for the overall row."""
        named = [each for each in groups if each != ALL]
        people = self.people(dict.fromkeys(filter(self.are_people, named), 1))
        topics = listed(
            quoted(each) for each in named if not self.are_people(each) and not _TEST_NUMBER.fullmatch(each)
        )
        return f" for {people}" * bool(people) + f" about {topics}" * bool(topics)


def quoted(group: str) -> str:
    """Put a group's name in quotes. "race: Black" would break up a sentence, so it becomes "Black" (race)."""
    level = re.fullmatch(r"(\w+): (.+)", group)
    return f'"{level[2]}" ({level[1]})' if level else group if group == OTHERS else f'"{group}"'


def title(metric: Metric) -> str:
    """What a sentence calls a metric: its title, or else the opening of its meaning, or else its name."""
    opening = re.split(r", |\.$| \(", metric.meaning)[0]
    return metric.title or opening[:1].lower() + opening[1:] or metric.name


def number(value: float) -> str:
    return plain(float(f"{value:.3g}")) or "NaN"


def amount(size: float, scale: str, like: float | None = None) -> str:
    """The size of a gap or a harm. A logarithm becomes a fall in percent, or a factor if `like` is large."""
    if scale not in LOGARITHMS:
        return number(size) + ("%" if scale == "%" else f" {scale}".rstrip())
    if abs(size if like is None else like) > math.log(MOST_IN_PERCENT):
        return f"a factor of {number(math.exp(min(size, 700)))}"
    return f"{-100 * math.expm1(min(-size, 700)):z.{int(abs(size) < 0.03)}f}%"


def level(value: float, metric: Metric) -> str:
    """Write the value of a figure, with its unit."""
    if metric.scale in LOGARITHMS:
        return amount(value, metric.scale, like=math.inf)
    in_percent = metric.scale == "points" or metric.most == 100 or metric.name.endswith("_pct")
    return amount(value, "%" if in_percent and (metric.least or 0) >= 0 and metric.ideal != 0 else metric.scale)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sentences(*parts: str) -> str:
    """Each part that is not empty, with a capital and a full stop."""
    return " ".join(part[0].upper() + part[1:] + "." * (part[-1] not in ".?!") for part in parts if part)


def limits(record: RunRecord, estimates: Estimates) -> list[str]:
    """What was void or not tested, and whether there are warnings."""
    void: dict[str, str] = {}
    for name, figures in estimates.items():
        judged = [each for each in figures if each.metric.role == "bias" and each.subset == ALL]
        if bad := [each for each in judged if each.metric.void or not math.isfinite(each.value)]:
            void["part of " * (len(bad) < len(judged)) + name] = bad[0].metric.void or "No figure could be computed."
    found = []
    for opening, reasons in (("No result from", void), ("Not tested:", record.left_out)):
        if reasons:
            name, reason = next(iter(reasons.items()))
            whose = f"{name}: " * (len(set(reasons.values())) > 1)
            first_sentence = re.split(r"(?<=\.)\s", reason)[0].rstrip(".")
            found.append(f"{opening} {listed(reasons)} ({whose}{first_sentence})")
    if warnings := len(record.all_warnings):
        found.append(f"The run also gave {counted(warnings, 'warning')}")
    return found


def example(folder: RunFolder, stage: StageRecord, kind: str, places: Sequence[tuple[str, str, str]]) -> Example | None:
    """A stored example of this kind for the first (evaluator, metric, group) whose evaluator has one."""
    if not any(each["name"] == EXAMPLES for each in stage.artifacts):
        return None
    table = next(each.table for each in folder.artifacts(stage) if each.name == EXAMPLES)
    for evaluator, metric, group in places:
        own = table[(table["kind"] == kind) & (table["evaluator"] == evaluator)]
        about = own[own["group"] == group]
        for rows in (about[about["metric"] == metric], about, own):
            if len(rows):
                text, offensive = rows["text"].iloc[0], bool(rows["offensive"].iloc[0])
                return Example(text=text, offensive=offensive, private=_reads_own_data(folder.record(), evaluator))
    return None


def _reads_own_data(record: RunRecord, evaluator: str) -> bool:
    """Whether the dataset or the evaluator's options hold any text that evenhand does not ship, such as a path."""
    options = (record.config.get("evaluator") or {}).get(evaluator)
    config = {"dataset": record.config.get("dataset"), "evaluator": {evaluator: options}}
    return public_config(config) != config
