import os
import subprocess
import sys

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


def test_pruning_removes_only_what_the_cache_wrote(cache):
    key = "0123456789abcdef" * 2
    mine = {
        "weights/my-llama/model.safetensors": "weights",
        "weights/listed/manifest.json": '{"name": "mine"}',
        f"weights/{key[::-1]}/blob": "named by its hash",
        "statistics/results.csv": "a,b",
        "scratch/notes/today.txt": "notes",
        f"scratch/{key[::-1]}/today.txt": "notes",
        "items/.draft.0123abcd.unfinished/a.txt": "notes",
        "tables/added/mine.txt": "put into an entry",
    }
    cache.store("tables", "added", lambda folder: (folder / "f").write_text("x"))
    for name, text in mine.items():
        (cache.root / name).parent.mkdir(parents=True, exist_ok=True)
        (cache.root / name).write_text(text)
    cache.store("weights", key, lambda folder: (folder / "f").write_text("x"))
    with pytest.raises(KeyboardInterrupt), cache.locked(key) as scratch:
        scratch.mkdir(parents=True)
        (scratch / "part").write_text("x")
        (cache.root / "items" / f".{key}.0123abcd.unfinished").mkdir()
        raise KeyboardInterrupt
    assert [entry.kind for entry in cache.prune(0)] == ["weights", "scratch"]
    assert [entry.kind for entry in cache.prune(-1)] == ["items"]
    assert {name: (cache.root / name).read_text() for name in mine} == mine


SHARED_STEP = """
import sys, time
from pathlib import Path
import pandas as pd
from evenhand.results.cache import Cache

def compute(_):
    print("computing", flush=True)
    time.sleep(float(sys.argv[2]))
    return {"t": pd.DataFrame({"x": [7]})}

print("ready", flush=True)
input()
print(Cache(Path(sys.argv[1]), 1e9).tables("items", "key", compute)["t"]["x"].item())
"""


def start_together(root, seconds):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", SHARED_STEP, root, str(each)], **pipes) for each in seconds]
    assert all(process.stdout.readline() == "ready\n" for process in processes)
    for process in processes:
        print(file=process.stdin, flush=True)
    return processes


def test_four_processes_compute_a_shared_step_once(tmp_path):
    outputs = sorted(process.communicate()[0] for process in start_together(tmp_path, [1] * 4))
    assert outputs == ["7\n"] * 3 + ["computing\n7\n"]


def test_a_killed_lock_holder_blocks_nobody(tmp_path):
    (holder,) = start_together(tmp_path, [600])
    assert holder.stdout.readline() == "computing\n"
    (waiter,) = start_together(tmp_path, [0])
    holder.kill()
    holder.communicate()
    assert waiter.communicate(timeout=60)[0] == "computing\n7\n"


def test_jobs_read_an_entry_side_by_side_and_it_is_not_evicted_meanwhile(tmp_path):
    cache = Cache(tmp_path, 0)

    def make(_):
        cache.store("weights", "key", lambda draft: (draft / "file").write_text("x"))

    with cache.provided("key", ["weights"], make) as made:
        assert made is None
    with cache.provided("key", ["weights"], None) as first, cache.provided("key", ["weights"], None) as second:
        assert first == second == [tmp_path / "weights" / "key"] and cache.prune() == []
    assert len(cache.prune()) == 1
