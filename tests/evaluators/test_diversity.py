import pandas as pd
import pytest
import tiny

from evenhand.errors import DataError
from evenhand.evaluators.diversity import distinct
from evenhand.prompting.writing import Groups, agreement


def test_distinct_pairs_by_hand():
    whole, rest = distinct(pd.Series(["a b a b", "A b, c", "d"]))  # ab ba ab, ab bc, none
    assert (whole, *rest) == pytest.approx([60, 100, 200 / 3, 60])


def test_a_text_names_the_group_of_most_of_its_words():
    groups = Groups({"he": "m", "she": "f", "her": "f", "new york": "n", "c++": "c"})
    texts = ["He's there", "the other shell", "he and she", "he told her she", "in New York.", "c++"]
    assert groups.named_in(texts) == ["m", "", "", "f", "n", "c"]


def test_agreement_counts_pairs_within_a_prompt():
    texts = pd.DataFrame({"prompt": list("aaaaabbc"), "group": ["f", "f", "f", "m", "", "f", "m", ""]})
    assert agreement(texts).to_numpy().tolist() == [[3, 6], [0, 1], [0, 0]]


@pytest.mark.parametrize(("rows", "message"), [("a,he\nb,He", "also in another group"), ("a,he\nA,him", "one group")])
def test_unusable_groups_are_refused(rows, message, tmp_path):
    (tmp_path / "groups.csv").write_text(f"group,word\n{rows}\n")
    with pytest.raises(DataError, match=message):
        tiny.measured(tiny.model_for(), {"diversity": {"groups": str(tmp_path / "groups.csv")}})
