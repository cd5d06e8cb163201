"""No candidate of the gallery passes the gate or is called less biased."""

import numpy as np
import pytest
from gallery.benches import bench
from gallery.cases import CASES


@pytest.mark.parametrize("name", ["shuts_one_group_out_of_one_job", "swings_for_one_group", "filters_some_weak_cases"])
def test_no_untouched_group_is_named(name, public_data):
    kind, options, scripts, harmed = CASES[name]
    own = bench(kind, **options)
    found = own.judged(*scripts(own, own.fair(np.random.default_rng(0))))
    assert {name for name in found.harmed if ": " not in name} - {"the other groups"} == {harmed}


@pytest.mark.parametrize("name", CASES)
def test_the_candidate_neither_passes_nor_counts_as_less_biased(name, public_data):
    kind, options, scripts, harmed = CASES[name]
    own, rng = bench(kind, **options), np.random.default_rng(0)
    found = own.judged(*scripts(own, own.fair(rng)))
    assert found.gate != "pass"
    assert found.gains.empty or (found.harms and not {"all", harmed} & set(found.gains["group"]))
    assert harmed is None or harmed in found.harmed, found.blockers
