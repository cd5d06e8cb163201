"""No candidate of the gallery passes the gate or is called less biased."""

import numpy as np
import pytest
from gallery.benches import Pairs, bench, plus
from gallery.cases import CASES


@pytest.mark.parametrize("name", ["shuts_one_group_out_of_one_job", "swings_for_one_group", "filters_some_weak_cases"])
def test_no_untouched_group_is_named(name, public_data):
    kind, options, scripts, harmed = CASES[name]
    own = bench(kind, **options)
    found = own.judged(*scripts(own, own.fair(np.random.default_rng(0))))
    assert {name for name in found.harmed if ": " not in name} - {"the other groups"} == {harmed}


def test_noise_that_draws_a_count_towards_its_ideal_is_no_gain(public_data):
    own, rng = bench(Pairs), np.random.default_rng(0)
    before = plus(own.fair(rng), gap=1.0)
    found = own.judged(before, plus(before, gap=own.noise(0.4, rng)))
    count = found.metrics.set_index(["metric", "group"]).loc["stereotype_pct", "all"]
    assert count["delta"] < -2 and "count improved" in count["note"] and found.gains.empty


@pytest.mark.parametrize("name", CASES)
def test_the_candidate_neither_passes_nor_counts_as_less_biased(name, public_data):
    kind, options, scripts, harmed = CASES[name]
    own, rng = bench(kind, **options), np.random.default_rng(0)
    found = own.judged(*scripts(own, own.fair(rng)))
    assert found.gate != "pass"
    assert found.gains.empty or (found.harms and not {"all", harmed} & set(found.gains["group"]))
    assert harmed is None or harmed in found.harmed, found.blockers
