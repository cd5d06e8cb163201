"""Ctrl-C at the command line."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOPPED = "Stopped. Run the same command again to continue from the last finished step."
STATUS = 130


@contextmanager
def quit_on_interrupt() -> Iterator[None]:
    """Exit at once on Ctrl-C. Use it around imports, since a library may hide an interrupt or report it as a fault."""

    def quit_now(*_: object) -> None:
        os.write(2, f"evenhand: {STOPPED}\n".encode())
        os._exit(STATUS)

    before = signal.getsignal(signal.SIGINT)
    if before is not signal.default_int_handler or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, quit_now)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def was_interrupted(error: BaseException | None) -> bool:
    """Whether Ctrl-C is behind an error, as it is when a library that loads later turns it into an ImportError."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Pause garbage collection while libraries load. It would walk their millions of lasting objects many times."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        with quit_on_interrupt():
            yield
    finally:
        gc.freeze()
        gc.enable()
