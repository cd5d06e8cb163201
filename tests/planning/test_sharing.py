"""The waves in which a sweep's shared steps run."""

import random
from itertools import combinations

import pytest
import tiny

from evenhand.api import compose
from evenhand.pipeline.plan import make_plan
from evenhand.pipeline.runner import compute_steps
from evenhand.pipeline.sharing import Task, tasks_of, waves
from evenhand.pipeline.stages import cached_steps


def random_job(rng):
    method, evaluator, inner = rng.randrange(4), rng.randrange(4), rng.randrange(3)
    return [
        Task("base/e", frozenset({f"base/{evaluator}", f"inner {inner}"}), frozenset({"base"})),
        Task("m", frozenset({f"m{method}", f"inner {method % 2}"}), frozenset({"base"})),
        Task("m/e", frozenset({f"m{method}/{evaluator}"}), frozenset({"m", "base/e"})),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_no_two_jobs_that_may_run_at_once_compute_the_same_thing(seed):
    rng = random.Random(seed)
    jobs, done = {number: random_job(rng) for number in range(rng.randint(1, 12))}, set()
    whole = {number: [task.name for task in tasks] for number, tasks in jobs.items()}
    for wave in [*waves(jobs), whole]:
        chosen = [[task for task in jobs[number] if task.name in names] for number, names in wave.items()]
        assert all(task.after <= {"base", *(each.name for each in tasks)} for tasks in chosen for task in tasks)
        computed = [set().union(*(task.keys for task in tasks)) - done for tasks in chosen]
        assert not any(first & second for first, second in combinations(computed, 2))
        done = done.union(*computed)


def test_jobs_that_share_nothing_get_no_wave():
    assert waves({number: [Task("m", frozenset({str(number)}), frozenset())] for number in range(3)}) == []


def test_the_work_inside_btbr_is_shared_too_and_cached_steps_are_not_run_again(checkpoint, tmp_path):
    def plan(k, limit):
        method = {"btbr": tiny.small_options("btbr", tmp_path) | {"k": k}}
        model = {"name_or_path": str(checkpoint())}
        return make_plan(compose(model, method, {"pairs": {"limit": limit}}))

    plans = dict(enumerate(plan(k, limit) for k in (2, 3) for limit in (4, 5)))
    found = waves({number: tasks_of(each) for number, each in plans.items()})
    # The two values of k share a persona and the key statistics, so the second edit waits for the first.
    assert found == [{0: ["base/pairs", "btbr"], 1: ["base/pairs"]}, {2: ["btbr"]}]
    for wave in found:
        for number, names in wave.items():
            compute_steps(plans[number], names)
    assert all(cached_steps(each) == {"base/pairs", "btbr"} for each in plans.values())
    assert waves({number: tasks_of(each) for number, each in plans.items()}) == []
