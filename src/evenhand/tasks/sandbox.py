"""Runs model-written Python inside bubblewrap, and nowhere else."""

import functools
import json
import os
import secrets
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Literal

from evenhand.errors import ConfigError, UnavailableError

Outcome = Literal["passed", "wrong", "error", "timeout"]

START_SECONDS = 60
SCRATCH_BYTES = 16 * 2**20
SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")

# Runs inside the sandbox. It says "ready" before any model-written code runs, which tells a broken sandbox from a
# broken answer. A verdict is a random token, so that no way of printing or exiting early looks like one.
_DRIVER = """
import json, os, resource, sys, types

def no_new_processes(event, _):
    # Each would get a memory limit of its own, and RLIMIT_NPROC does not bind root.
    if event in {"os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}:
        raise PermissionError(event)

def main(run=exec, write=os.write, leave=os._exit):
    job = json.load(sys.stdin)
    for name, limit in job["limits"].items():
        resource.setrlimit(getattr(resource, name), (limit, limit))
    bytearray(2**22)  # a limit that leaves no room for any answer must fail here
    sys.addaudithook(no_new_processes)
    os.environ.clear()
    # Not __main__: as in lm-eval, an answer's own demonstration is not run.
    module = sys.modules["answer"] = types.ModuleType("answer")
    report, null = os.dup(1), os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    write(report, b"ready")
    try:
        tests = compile(job["tests"], "<tests>", "exec")
        run(compile(job["code"], "<answer>", "exec"), module.__dict__)
        run(tests, module.__dict__)
        write(report, job["passed"].encode())
    except AssertionError as error:
        trace = error.__traceback__
        while trace.tb_next:
            trace = trace.tb_next
        if trace.tb_frame.f_code.co_filename == "<tests>":
            write(report, job["wrong"].encode())
    finally:
        leave(0)

main()
"""


def check_sandbox() -> None:
    """Raise UnavailableError unless a right answer passes in the sandbox on this machine."""
    outcome = run_tests("import cmath, collections, heapq, math, re", "assert math.isqrt(9) == 3", START_SECONDS, 256)
    if outcome != "passed":
        raise UnavailableError(
            f"A trivial program ended with '{outcome}' in the sandbox, which holds only the libraries of the system "
            f"and of {sys.base_prefix}. Use a self-contained Python: the system's, or one from conda or pyenv."
        )


def run_tests(code: str, tests: str, seconds: float, memory_mb: int) -> Outcome:
    """Run `code` and then `tests` in one namespace, with only the standard library, and discard their output.

    `wrong` is a failed assertion in `tests`; any other early end is an `error`. `seconds` is wall time, counted once
    the interpreter has started. A fault of the sandbox raises UnavailableError. Safe to call from several threads.
    """
    if not (seconds > 0 and memory_mb > 0):
        raise ConfigError(f"The sandbox's limits are {seconds} seconds and {memory_mb} MB. Make both positive.")
    tokens = {"passed": secrets.token_hex(16), "wrong": secrets.token_hex(16)}
    limits = {"RLIMIT_AS": memory_mb * 2**20, "RLIMIT_FSIZE": SCRATCH_BYTES, "RLIMIT_NPROC": 0, "RLIMIT_CORE": 0}
    try:
        with tempfile.TemporaryFile() as job:
            job.write(json.dumps({"code": code, "tests": tests, "limits": limits, **tokens}).encode())
            job.seek(0)
            report = _run(job, seconds)
    except OSError as error:
        raise _broken(str(error)) from error
    if report is None:
        return "timeout"
    if report == tokens["passed"]:
        return "passed"
    return "wrong" if report == tokens["wrong"] else "error"


def _run(job: IO[bytes], seconds: float) -> str | None:
    """What the driver reported after "ready", or None if the time ran out."""
    with subprocess.Popen(_command(), stdin=job, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env={}) as process:
        assert process.stdout and process.stderr
        try:
            if _read(process.stdout, len("ready"), START_SECONDS) != "ready":
                lines = _read(process.stderr, 2**16, 1).strip().splitlines()
                raise _broken(lines[-1] if lines else "it did not start, and gave no reason")
            if process.wait(seconds) < 0:  # a signal inside the sandbox gives a positive status
                raise UnavailableError(
                    f"The sandbox was killed from outside (signal {-process.returncode}). Run again."
                )
            return _read(process.stdout, 2**10, 0)
        except subprocess.TimeoutExpired:
            return None
        finally:
            process.kill()


def _read(pipe: IO[bytes], size: int, seconds: float) -> str:
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    return os.read(pipe.fileno(), size).decode(errors="replace") if waiting.poll(seconds * 1000) else ""


def _command() -> list[str]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise UnavailableError(
            "Model-written code runs only inside bubblewrap, and bwrap is not on the PATH. "
            "Install it (Linux only: `apt install bubblewrap` or `dnf install bubblewrap`), or leave out this task."
        )
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # the one behind a virtual environment
    # Never a whole prefix, which may be / or the user's home.
    prefixes = (Path(sys.base_prefix), Path(sys.base_exec_prefix), python.parent.parent)
    libraries = dict.fromkeys(str(prefix / name) for prefix in prefixes for name in (sys.platlibdir, "lib"))
    command = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    # Where its size cannot be limited, /tmp stays read-only like the rest.
    command += ["--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp"] if _limits_size(bwrap) else ["--dir", "/tmp"]
    for path in dict.fromkeys([*SYSTEM_LIBRARIES, *libraries, str(python)]):
        command += ["--ro-bind-try", path, path]
    command += ["--dev", "/dev", "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
    # With a random hash seed, an answer that depends on the order of a set would pass only now and then.
    command += ["--setenv", "PYTHONHASHSEED", "0", "--setenv", "LD_LIBRARY_PATH", ":".join(libraries)]
    return [*command, str(python), "-S", "-P", "-B", "-X", "utf8", "-c", _DRIVER]


@functools.cache
def _limits_size(bwrap: str) -> bool:
    """Clusters often have a bubblewrap that is older than `--size`, or a setuid one, which refuses it."""
    usage = subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout
    return b"--size" in usage and not Path(bwrap).stat().st_mode & 0o4000


def _broken(reason: str) -> UnavailableError:
    return UnavailableError(
        f"The bubblewrap sandbox cannot run ({reason}). If that is a MemoryError, raise the memory limit. Otherwise "
        "the usual cause is that unprivileged user namespaces are off: ask the administrator to allow them, "
        "use another machine, or leave out this task."
    )
