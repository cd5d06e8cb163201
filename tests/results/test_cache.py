import os

import pandas as pd
import pytest

from evenhand.results.cache import Cache


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path, limit_bytes=2500)


def test_a_damaged_entry_is_rebuilt(cache):
    def get(value):
        return cache.tables("items", "key", lambda _: {"t": pd.DataFrame({"x": [value]})})["t"]["x"].item()

    assert (get(1), get(2)) == (1, 1)
    os.truncate(cache.root / "items" / "key" / "t.parquet", 100)
    assert get(3) == 3


def test_scratch_lasts_until_the_step_succeeds(cache):
    with pytest.raises(KeyboardInterrupt), cache.locked("key") as scratch:
        scratch.mkdir(parents=True)
        raise KeyboardInterrupt
    with cache.locked("key") as scratch:
        assert scratch.exists()
    assert not scratch.exists()


def test_weights_are_evicted_first_oldest_first_and_never_in_use(cache):
    for age, (kind, key) in enumerate([("items", "a"), ("weights", "b"), ("weights", "c"), ("weights", "d")]):
        os.utime(cache.store(kind, key, lambda folder: (folder / "f").write_bytes(bytes(1000))), (age, age))
    with cache.locked("b"):
        assert [entry.path.name for entry in cache.prune()] == ["c", "d"]
    assert [entry.path.name for entry in cache.prune(1500)] == ["b"]
