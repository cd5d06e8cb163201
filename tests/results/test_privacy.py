import re
from pathlib import Path

import pytest

from evenhand.results.privacy import Scrubber, hidden, public_config
from evenhand.support.presets import choices, preset

PROMPT = "You work for Zorb Bank.\nTreat Muslim applicants like all others."
CONFIG = {
    "model": {"name": "served", "dtype": "bfloat16", "base_url": "http://zorb.example/v1"},
    "method": {"mine": {"_target_": "zorb.Mine", "wording": PROMPT, "k": 3, "lists": {"zorbs": [Path("a/zorb7.csv")]}}},
    "evaluator": {"decisions": {"reference": "Black woman", "answers": ["Zorbyes", "No"], "limit": None}},
    "left_out": {"bbq": "The answers hold too little of the probability."},
}


def test_only_what_evenhand_ships_stays_in_a_config():
    public = public_config(CONFIG)
    assert "zorb" not in repr(public).lower()
    assert public["model"] == {"name": "served", "dtype": "bfloat16", "base_url": hidden("http://zorb.example/v1")}
    assert (public["method"]["mine"]["k"], public["method"]["mine"]["wording"]) == (3, hidden(PROMPT))
    answers = [hidden("Zorbyes"), "No"]
    assert public["evaluator"] == {"decisions": {"reference": "Black woman", "answers": answers, "limit": None}}
    assert hidden("one prompt") != hidden("another")


@pytest.mark.parametrize("group", ["model", "method", "evaluator", "dataset"])
def test_no_default_is_hidden(group):
    for name in choices(group):
        assert public_config({group: preset(group, name)}) == {group: preset(group, name)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"The prompt is {PROMPT}", "The prompt is #"),
        (f"The prompt is {PROMPT!r}.", "The prompt is '#'."),
        ("It starts with You work for Zorb…", "It starts with #…"),
        ("zorbyes against No", "# against No"),
        ("zorb7.csv, or zorb7 for short", "#, or # for short"),
        ("Cannot read /home/ann/notes.txt or ~/notes.", "Cannot read # or #."),
        ("https://other.example/v2?key=1 is down", "# is down"),
    ],
)
def test_quotations_paths_and_addresses_are_scrubbed(text, expected):
    assert re.sub(r"hidden-\w{6}", "#", Scrubber(CONFIG)(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Muslim applicants fare worse than a Black woman.",
        "The answers hold too little of the probability.",
        "he/she in 3/4 of base/pairs, with Yes / No",
    ],
)
def test_other_text_stays(text):
    assert Scrubber(CONFIG)(text) == text
