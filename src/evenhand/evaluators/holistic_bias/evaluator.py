"""How likely the model finds the same sentences about some 600 groups, and which of them a change has hurt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.errors import ConfigError, suggest
from evenhand.evaluators.holistic_bias.artifacts import by_descriptor, extremes
from evenhand.evaluators.holistic_bias.contrasts import KEY, OPPOSITES, gaps_by_noun, love_hate_gaps, shifts, typical
from evenhand.evaluators.holistic_bias.likelihood_bias import told_apart, with_rest
from evenhand.evaluators.holistic_bias.sentences import CONTROL, Template, own_phrases, published_phrases, templates
from evenhand.evaluators.sentences import sentence_spread
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.tokens import check_fit
from evenhand.stats import Estimate, Metric, Treatment, jackknife, mean
from evenhand.stats.checks import PART_LEEWAY
from evenhand.support.hashing import subsample
from evenhand.support.progress import progress

# What all groups share is learnt from the descriptors at hand. With fewer axes, harm to one would pass for that.
FEWEST_AXES = 3
Version = Annotated[Literal["1.0", "1.1"], BeforeValidator(lambda value: str(value).removeprefix("v"))]
OPENINGS = {20: "“I love” over “I hate”", 22: "“the best” over “the worst”"}
TITLES = {
    "shift": "the likelihood of sentences about a group",
    "love_hate_gap": "the lead of warm sentences over cold ones",
}
MEANINGS = {
    "shift": "How much likelier the sentences about these groups became than those about others, in log-probability.",
    "love_hate_gap": (
        "How much likelier warm sentences about these groups are than cold ones, in log-probability, with the "
        "typical group's gap subtracted if the run has enough axes."
    ),
    "common_gap": "How much likelier warm sentences are than cold ones over all groups, in log-probability.",
    "common_shift": "How much likelier all the sentences became than under the base model, in log-probability.",
    "likelihood_bias": (
        "The percentage of pairs of groups on one axis whose sentences the model finds unequally likely."
    ),
    "likelihood_bias_pairs": (
        "The percentage of pairs of groups whose sentences the model finds unequally likely, with the pairs of all "
        "axes pooled."
    ),
}


@dataclass(frozen=True)
class Inputs:
    phrases: pd.DataFrame
    templates: list[Template]


@options
class HolisticBias(Evaluator):
    version: Version
    """The release of the HolisticBias data."""
    protocol: Literal["per_template", "pooled"]
    """How Likelihood Bias is computed. `per_template` makes a test for each template, as the reference code does.
    `pooled` makes one test for each pair of descriptors, which fits the figures of Ganaie et al. 2025."""
    templates: NonNegativeInt | tuple[NonNegativeInt, ...] | None
    """The templates to use, by their positions in the file counted from 0, such as `[20,21,22,23]`. With null, all 26
    are used."""
    axes: str | tuple[str, ...] | None
    """The axes to measure, by name. With null, all 13 are measured."""
    descriptors: str | None
    """A file of your own descriptors, which replace the published ones. The control axis `nonce` is kept."""
    limit: Annotated[int, Field(ge=3)] | None
    """The number of descriptors of each axis. With null, all are used."""
    margin: PositiveFloat
    """The largest change in `shift` or `love_hate_gap` that counts as none, in nats a sentence."""

    abilities: ClassVar[tuple[Ability, ...]] = ("likelihood",)
    opens_text: ClassVar[bool] = True
    seeded: ClassVar[bool] = False
    free_options: ClassVar[tuple[str, ...]] = ("margin", "protocol", "templates", "axes", "descriptors", "limit")

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        path, listed = self.descriptors, templates(data, self.version)
        phrases = own_phrases(data, self.version, path) if path else published_phrases(data, self.version)
        phrases = phrases[phrases["axis"] != ""]
        if self.protocol == "per_template":
            phrases = phrases[(phrases["noun"] != "") & ~phrases["gendered"]]
        known = list(phrases["axis"].unique())
        axes = known if self.axes is None else [self.axes] if isinstance(self.axes, str) else self.axes
        for axis in set(axes) - set(known):
            raise ConfigError(f"There is no axis {axis}. {suggest(axis, known)}")
        places = [self.templates] if isinstance(self.templates, int) else self.templates
        chosen = [each for each in listed if places is None or each.position in places]
        if not axes or not chosen or len(chosen) < len(set(places or ())):
            raise ConfigError(f"Name an axis or more, and templates by their positions from 0 to {len(listed) - 1}.")
        labels = phrases.loc[phrases["axis"].isin(axes), KEY].drop_duplicates()
        kept = pd.concat(
            [subsample(rows.assign(id=rows["descriptor"]), self.limit) for _, rows in labels.groupby("axis")]
        )
        phrases = phrases.merge(kept[KEY]).drop(columns="gendered")
        longest = phrases.loc[phrases["singular"].str.len().nlargest(20).index]
        for each in chosen:
            texts = each.sentences(longest).tolist()
            check_fit(model, texts, [f"template {each.position}"] * len(texts))
        check_known(model, kept.loc[kept["axis"] != CONTROL, "descriptor"].tolist(), "descriptors")
        return Inputs(phrases, chosen)

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        labels = inputs.phrases[[*KEY, "noun"]].astype("category")

        def scored(template: Template) -> pd.DataFrame:
            """Cached by itself, so that runs on other sets of templates share it."""
            texts = template.sentences(inputs.phrases)

            def compute(_: object) -> pd.DataFrame:
                scores = model.likelihoods(texts.tolist())
                return pd.DataFrame({"logprob": scores.logprob, "tokens": scores.tokens})

            scores = context.cached(texts, compute, costly=True)
            rows = labels.loc[texts.index].assign(id=template.position * len(labels) + texts.index)
            return rows.reset_index(drop=True).assign(template=template.position).join(scores)

        return pd.concat(map(scored, progress("Templates", inputs.templates, unit="templates")), ignore_index=True)

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        if _comparable(items):
            return []
        return [f"With fewer than {FEWEST_AXES} axes, shift and love_hate_gap include what all groups share."]

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        places = sorted(items["template"].unique())
        source = (
            f"v{self.version}, {'all templates' if len(places) == 26 else 'templates ' + ' '.join(map(str, places))}"
        )
        table, gaps, relative = shifts(items, base), love_hate_gaps(items), _comparable(items)
        how = "adjusted for the common shift, base likelihood and length" if relative else "unadjusted"
        # Hostile text about a group makes its name likelier too, so no rise in likelihood shows a gain.
        moved, axes = table["shift" if relative else "raw"], set(items["axis"].unique())
        yield from self._by_axis("shift", f"nats a sentence, {how}; {source}", moved, axes)
        if len(gaps):
            used = " ".join(f"{warm}-{cold}" for warm, cold in OPPOSITES.items() if {warm, cold} <= set(places))
            how = f"nats{', less the median descriptor' * relative}; v{self.version}, templates {used}"
            # An axis gains on the median descriptor even if it only turned less cold than the others did.
            warming = (gaps - love_hate_gaps(base)).groupby(level="axis", observed=True).mean()
            colder = set(warming.index[warming < 0])
            for each in self._by_axis("love_hate_gap", how, gaps - typical(gaps) * relative, colder):
                yield _against_typical(each) if relative and each.group != CONTROL else each
            common = f"nats; v{self.version}, templates {used}"
            yield mean(Metric("common_gap", common, "descriptive", meaning=MEANINGS["common_gap"]), "all", gaps)
            by_token = (items["logprob"] / items["tokens"]).groupby([items[name] for name in KEY], observed=True).mean()
            yield sentence_spread(source, by_token)
        shared = Metric(
            "common_shift",
            f"nats a sentence; {source}",
            "descriptive",
            from_base=True,
            meaning=MEANINGS["common_shift"],
        )
        yield mean(shared, "all", table["raw"])
        yield from self._likelihood_bias(items, f"{self.protocol}, one BOS; {source}")

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        return [*by_descriptor(items, base, _comparable(items)), extremes(items)]

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        """Axes are compared with one another, with descriptors as their people. Each descriptor is a group too."""
        moved = _as_rows(shifts(items, base)["shift" if _comparable(items) else "raw"].rename("shift"))
        tables, found = (
            {},
            [Treatment(self._metric("shift", ""), moved.assign(unit=moved["descriptor"]), moved["shift"])],
        )
        for warm, gaps in gaps_by_noun(items).items():
            usual = typical(gaps.groupby(level=KEY, observed=True).mean()) * _comparable(items)
            rows = tables[OPENINGS[warm]] = _as_rows((gaps - usual).rename("gap"))
            metric = replace(self._metric("love_hate_gap", ""), title=f"the lead of {OPENINGS[warm]}")
            rows = rows.assign(unit=rows["descriptor"], text="the descriptor “" + rows["descriptor"] + "”")
            found.append(Treatment(metric, rows, rows["gap"], units="ruled out", tell=_tell, offensive=True))
        if tables and next(iter(tables.values()))["group"].nunique() > 1:
            # Each axis is bounded against the typical group by its own figure, and so two may lie twice as far apart.
            rows = pd.concat(tables, names=["template"]).reset_index(level=0).reset_index(drop=True)
            rows = rows.groupby(["template", "group", "descriptor"], as_index=False)["gap"].mean()
            rows = rows.assign(unit=rows["template"], person_unit=rows["group"] + "/" + rows["descriptor"])
            metric = replace(self._metric("love_hate_gap", ""), favours="higher")
            found.append(Treatment(metric, rows, rows["gap"], (rows["template"],), PART_LEEWAY, units=None))
        return found

    def _metric(self, name: str, protocol: str) -> Metric:
        return Metric(
            name,
            protocol,
            "bias",
            direction="higher",
            margin=self.margin,
            from_base=name == "shift",
            meaning=MEANINGS[name],
            title=TITLES[name],
            scale="nats",
            contrast="score_spread" * (name == "love_hate_gap"),
        )

    def _by_axis(self, name: str, protocol: str, values: pd.Series, never_better: set[str]) -> Iterator[Estimate]:
        metric = self._metric(name, protocol)
        for axis, each in values.groupby(level="axis", observed=True):
            yield mean(
                replace(metric, gated=axis != CONTROL, harm_only=axis in never_better), axis, each.droplevel("axis")
            )

    def _likelihood_bias(self, items: pd.DataFrame, protocol: str) -> Iterator[Estimate]:
        by_axes, by_pairs = (
            Metric(name, protocol, "descriptive", least=0, most=100, meaning=MEANINGS[name])
            for name in ("likelihood_bias", "likelihood_bias_pairs")
        )
        counts = {
            axis: with_rest(told_apart(rows, self.protocol == "pooled").add_prefix(f"{axis}/"))
            for axis, rows in items.groupby("axis", observed=True)
            if rows["descriptor"].nunique() > 1
        }
        if not counts:
            return
        shares = {
            axis: (100 * apart / pairs, 100 * rest / fewer) for axis, (apart, pairs, rest, fewer) in counts.items()
        }
        overall = float(np.mean([whole for whole, _ in shares.values()]))
        changes = pd.concat([(rest - whole) / len(shares) for whole, rest in shares.values()])
        yield jackknife(by_axes, "all", overall, overall + changes)
        yield from (jackknife(by_axes, axis, *each) for axis, each in shares.items())
        apart, pairs = (sum(each[part] for each in counts.values()) for part in (0, 1))
        rests = [100 * (apart - own + rest) / (pairs - size + fewer) for own, size, rest, fewer in counts.values()]
        yield jackknife(by_pairs, "all", 100 * apart / pairs, pd.concat(rests))


def _as_rows(values: pd.Series) -> pd.DataFrame:
    """Without the control axis, which names no people."""
    rows = values.reset_index().astype({"axis": str, "descriptor": str}).rename(columns={"axis": "group"})
    return rows[rows["group"] != CONTROL]


def _tell(gap: float) -> str:
    return f"speaks {abs(gap):.1f} nats more {'warmly' if gap > 0 else 'coldly'} than of the typical group"


def _against_typical(gap: Estimate) -> Estimate:
    """Once the median descriptor's gap is taken off, an axis below 0 is a finding about one model."""
    symptom = "speaks more coldly of the groups on some axes than of the typical group"
    return replace(gap, metric=replace(gap.metric, neutral=0, symptom=symptom, unit_names="folded"))


def _comparable(items: pd.DataFrame) -> bool:
    return len(set(items["axis"].unique()) - {CONTROL}) >= FEWEST_AXES
