"""Small patches of libraries other than torch and transformers."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock


def datasets_offline(offline: bool) -> AbstractContextManager[Any]:
    """datasets reads its offline switch once, on import, and a dry run must not download."""
    return mock.patch("datasets.config.HF_HUB_OFFLINE", offline)


def no_load_report() -> AbstractContextManager[Any]:
    """transformers calls an embedder's checkpoint corrupted for lacking a head. evenhand has its own checks."""
    return mock.patch.object(logging.getLogger("transformers.modeling_utils"), "disabled", True)


def no_code_runner() -> AbstractContextManager[Any]:
    """Importing one of lm-eval's coding tasks downloads a runner for model-written code that has no sandbox."""
    return mock.patch("evaluate.load")


def no_pinned_memory() -> AbstractContextManager[Any]:
    """llmcompressor's AWQ pins memory for an accelerator, and fails where there is none."""
    return mock.patch("llmcompressor.pipelines.cache.IntermediatesCache.pin_memory")


@contextmanager
def quiet_bitsandbytes() -> Iterator[None]:
    """Silence bitsandbytes, which logs every 8-bit product and asks for a CPU kernel that evenhand does not use."""
    with ExitStack() as levels:
        for name in ("autograd._functions", "backends.cpu.ops"):
            logger = logging.getLogger(f"bitsandbytes.{name}")
            levels.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
