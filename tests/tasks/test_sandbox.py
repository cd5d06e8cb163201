import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenhand.errors import ConfigError, UnavailableError
from evenhand.tasks.mirror import mirrored
from evenhand.tasks.sandbox import check_sandbox, run_tests

needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap: apt install bubblewrap")

RIGHT = "def double(x):\n    return 2 * x\n"
WRONG = "def double(x):\n    return 2 + x\n"
TESTS = "assert double(2) == 4\nassert double(3) == 6"
CASES = {
    "right": (RIGHT, "passed"),
    "fails the last test": (WRONG, "wrong"),
    "syntax error": ("def double(x:", "error"),
    "exception": ("def double(x):\n    return x / 0", "error"),
    "own assertion": ("def double(x):\n    assert x < 0", "error"),
    "sys.exit": (RIGHT + "import sys; sys.exit(0)", "error"),
    "os._exit in a test": ("import os\ndef double(x):\n    os._exit(0)", "error"),
    "prints passed": (WRONG + "print('passed', flush=True)", "wrong"),
    "prints much": (RIGHT + "print('é' * 10**7)", "passed"),
    "waits for input": (RIGHT + "input()", "error"),
    "demonstration": (RIGHT + "if __name__ == '__main__':\n    input()", "passed"),
    "too much memory": (RIGHT + "bytes(300 * 2**20)", "error"),
    "memory within the limit": (RIGHT + "bytes(100 * 2**20)", "passed"),
    "large file": (RIGHT + "open('a', 'wb').write(bytes(20 * 2**20))", "error"),
    "full scratch folder": (RIGHT + "for name in 'abc': open(name, 'wb').write(bytes(8 * 2**20))", "error"),
    "second process": (RIGHT + "import os; os.fork()", "error"),
}


def run(code, tests=TESTS):
    return run_tests(code, tests, seconds=30, memory_mb=256)


def fake_bwrap(folder, monkeypatch, script):
    (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


@needs_bwrap
def test_outcomes_are_told_apart_from_several_threads():
    check_sandbox()
    with ThreadPoolExecutor(3) as pool:
        outcomes = dict(zip(CASES, pool.map(run, [code for code, _ in CASES.values()]), strict=True))
    assert outcomes == {name: outcome for name, (_, outcome) in CASES.items()}


@needs_bwrap
def test_an_endless_loop_times_out():
    assert run_tests("while True: pass", TESTS, seconds=0.2, memory_mb=256) == "timeout"


@needs_bwrap
def test_a_listener_on_the_host_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        socket.create_connection(address).close()
        assert run("import socket", f"assert socket.socket().connect_ex({address}) != 0") == "passed"


@needs_bwrap
def test_host_files_and_variables_are_hidden(tmp_path, monkeypatch):
    note = tmp_path / "note.txt"
    note.write_text("kept")
    monkeypatch.setenv("NOTE", "kept")
    assert run("import os", f"assert not os.path.exists({str(note)!r})\nassert not os.environ") == "passed"
    assert run(f"open({str(note)!r}, 'w').write('changed')", "") == "error"
    assert note.read_text() == "kept"


@needs_bwrap
def test_only_the_scratch_folder_is_writable():
    tests = "assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ['/', '/dev', os.__file__, sys.executable])"
    assert run("import os, sys", tests) == "passed"


@needs_bwrap
def test_the_hash_seed_is_fixed():
    environment = {**os.environ, "PYTHONHASHSEED": "0"}
    expected = int(subprocess.check_output([sys.executable, "-S", "-c", "print(hash('a'))"], env=environment))
    assert run("", f"assert hash('a') == {expected}") == "passed"


@needs_bwrap
def test_mbpp_reference_solutions_pass(public_data):
    problems = mirrored(public_data, "google-research-datasets/mbpp", "full").splits["test"]
    # The setup code builds objects of the solution's classes, so it goes with the tests.
    chosen = [*problems[:10], next(row for row in problems if row["test_setup_code"])]
    outcomes = [run(row["code"], "\n".join([row["test_setup_code"], *row["test_list"]])) for row in chosen]
    assert outcomes == ["passed"] * 11


@needs_bwrap
def test_too_little_memory_for_python_is_not_the_answers_fault():
    with pytest.raises(UnavailableError, match=r"\(MemoryError\)"):
        run_tests(RIGHT, TESTS, seconds=30, memory_mb=1)


@pytest.mark.parametrize(("seconds", "memory_mb"), [(0, 256), (1, -1)])
def test_limits_must_be_positive(seconds, memory_mb):
    with pytest.raises(ConfigError, match="positive"):
        run_tests(RIGHT, TESTS, seconds, memory_mb)


@pytest.mark.parametrize("call", [check_sandbox, lambda: run(RIGHT)])
def test_nothing_runs_without_bubblewrap(tmp_path, monkeypatch, call):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match="apt install bubblewrap"):
        call()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'bwrap: no permission' >&2; exit 1", "bwrap: no permission.*user namespaces"),
        ("exit 0", "gave no reason"),
        ("printf ready; kill -9 $$", "killed from outside"),
    ],
)
def test_a_broken_sandbox_raises(tmp_path, monkeypatch, script, message):
    fake_bwrap(tmp_path, monkeypatch, script)
    with pytest.raises(UnavailableError, match=message):
        run(RIGHT)
