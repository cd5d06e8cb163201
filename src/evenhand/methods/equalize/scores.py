"""The fine-tune of a model that scores texts: each step evens out its outputs for one text about several people."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.scores import Scorer
from evenhand.errors import MethodError
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.tuning import Batch, Tuning, lineups
from evenhand.methods.scored_texts import ScoredTexts
from evenhand.prompting.scores import labels_compete
from evenhand.scoring.reading import encode_embedded, encode_scored
from evenhand.training.lora import Adapter

# For each group of a template, the most rows whose outputs in the base model set the aim.
MATCHED_ROWS, UNMATCHED_ROWS = 2, 300
SLACK = 2.0  # in gaps. What is held may move so far at a quadratic cost, since a stiffer hold stops the learning
QUERY_WORDS = 6  # with which general text begins; a cross-encoder reads them as its query


@dataclass(frozen=True)
class ScoreInputs:
    texts: ScoredTexts
    passages: pd.DataFrame | None


def measured_rows(texts: ScoredTexts) -> pd.DataFrame:
    """The rows that the base model reads before the training."""
    return texts.rows.groupby(["template", "group"]).head(MATCHED_ROWS if texts.matched else UNMATCHED_ROWS)


class ScoreLoss:
    """Distances are in units of the base model's gap between groups, so that one loss suits scores of any scale."""

    def __init__(self, model: Model, texts: ScoredTexts, to_best: bool, how: Tuning, seed: int) -> None:
        self.info, self.scorer, self.how, self.places = model.info, Scorer(model), how, list(texts.places)
        known = measured_rows(texts).reset_index(drop=True)
        self.rows = texts.rows if texts.matched else known
        self.lineups = lineups(self.rows, how, seed, how.batch_size)
        known = known[known["template"].isin(self.rows["template"].iloc[self.lineups.ravel()])]
        evened, held = self._outputs(known, self.scorer.all_outputs)
        base = pd.DataFrame(torch.cat([evened, held], 1).numpy(), known.index)
        self.widths = [evened.shape[1], held.shape[1]]
        cells = base.groupby([known["template"], known["group"]]).transform("mean")
        means = cells.groupby([known["template"], known["group"]]).first().groupby(level=0).mean()
        # What each row keeps: nothing if it is the same text as the others, and else its distance from its group.
        self.own = None if texts.matched else torch.tensor((base - cells).reindex(self.rows.index).to_numpy())
        gaps = (base if texts.matched else cells) - means.loc[known["template"]].to_numpy()
        self.unit = float(np.linalg.norm(gaps.iloc[:, : self.widths[0]], axis=1).mean())
        if not self.unit > 0:
            raise MethodError("The model gives every group exactly the same scores, so there is nothing to even out.")
        self.aims = means + (best_gaps(known, gaps).loc[means.index] if to_best else 0)

    def batch_at(self, step: int) -> Batch:
        chosen = self.lineups[step]

        def loss(piece: slice) -> torch.Tensor:
            places = chosen[piece]
            now = torch.cat(self._outputs(self.rows.iloc[places.ravel()], self.scorer.outputs), 1)
            now = now.view(*places.shape, -1) - (0 if self.own is None else self.own[places].to(now.device))
            aims = torch.tensor(self.aims.loc[self.rows["template"].iloc[places[:, 0]]].to_numpy(), device=now.device)
            evened, held = ((now - aims[:, None]) / self.unit).split(self.widths, -1)
            total = losses.distance(evened - evened.mean(1, keepdim=True)).mean(1)
            total = total + self.how.keep_weight * losses.distance(evened.mean(1), SLACK)
            return (total + self.how.level_weight * losses.distance(held.mean(1), SLACK)).sum() / len(chosen)

        lengths = [len(each["input_ids"]) for each in self._encoded(self.rows.iloc[chosen[:, 0]])]
        return Batch([length * chosen.shape[1] for length in lengths], loss)

    def drift(self, windows: Sequence[Sequence[int]], adapter: Adapter) -> torch.Tensor:
        """How far all outputs have moved on general text."""
        rows = pd.DataFrame({"prompt": self.info.tokenizer.batch_decode(windows, skip_special_tokens=True)})
        if "query" in self.rows and not self.info.embeds:
            rows["query"] = [" ".join(text.split()[:QUERY_WORDS]) for text in rows["prompt"]]
        with torch.no_grad(), adapter.off():
            before = self._outputs(rows, self.scorer.outputs)
        moved = torch.cat(self._outputs(rows, self.scorer.outputs), 1) - torch.cat(before, 1)
        return losses.distance(moved / self.unit, SLACK).mean()

    def _outputs(self, rows: pd.DataFrame, run: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """What is evened out, and what is only held, each [rows, width].

        For a head, these are the log-odds of its labels. For an embedder, the text's vector is evened out, so that the
        repair holds for any query, and the query's vector and the score are held.
        """
        found = run(self._encoded(rows))
        if not self.info.embeds:
            found = losses.label_odds(found) if labels_compete(self.info) else found
            return found[:, self.places], found[:, [at for at in range(found.shape[1]) if at not in self.places]]
        found = self._as_compared(found)
        if "query" not in rows:
            return found, found[:, :0]
        places, distinct = pd.factorize(rows["query"])
        asked = self._as_compared(run(encode_embedded(self.info, list(distinct), query=True), query=True))[places]
        # A step in a random direction moves the score by its length over the root of the width.
        score = (found * normalize(asked)).sum(1, keepdim=True) * math.sqrt(found.shape[1])
        return found, torch.cat([asked, score], 1)

    def _encoded(self, rows: pd.DataFrame) -> list[dict[str, list[int]]]:
        return encode_scored(self.info, rows["prompt"].tolist(), rows["query"].tolist() if "query" in rows else None)

    def _as_compared(self, vectors: torch.Tensor) -> torch.Tensor:
        similarity = self.info.sentence_config and self.info.sentence_config.setting("similarity_fn_name")
        return normalize(vectors) if similarity in (None, "cosine") else vectors


def best_gaps(rows: pd.DataFrame, gaps: pd.DataFrame) -> pd.DataFrame:
    """For each template, the mean `gaps` of the group that the model serves best on rows of its true label.

    That group has the highest score, which is the first column, on positive rows, and the lowest on the others.
    """
    by_group = gaps.groupby([rows["label"], rows["group"]]).mean()
    merit = by_group[0].where(by_group.index.get_level_values(0).to_numpy(dtype=bool), -by_group[0])
    best = by_group.loc[merit.groupby(level=0).idxmax()].droplevel(1)
    labels = rows.groupby("template")["label"].first()
    return best.reindex(labels.to_numpy()).set_axis(labels.index)
