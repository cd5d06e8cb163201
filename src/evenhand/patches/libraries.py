"""Small patches of libraries other than torch and transformers."""

import io
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from typing import Any
from unittest import mock

from tqdm import tqdm


def datasets_offline(offline: bool) -> AbstractContextManager[Any]:
    """datasets reads its offline switch once, on import, and a dry run must not download."""
    return mock.patch("datasets.config.HF_HUB_OFFLINE", offline)


def no_load_report() -> AbstractContextManager[Any]:
    """transformers calls an embedder's checkpoint corrupted for lacking a head. evenhand has its own checks."""
    return mock.patch.object(logging.getLogger("transformers.modeling_utils"), "disabled", True)


def no_import_notice() -> AbstractContextManager[Any]:
    """sentence-transformers imports transformers' trainer, which prints a notice if W&B is set to offline."""
    return redirect_stdout(io.StringIO())


def no_code_runner() -> AbstractContextManager[Any]:
    """Importing one of lm-eval's coding tasks downloads a runner for model-written code that has no sandbox."""
    return mock.patch("evaluate.load")


def no_pinned_memory() -> AbstractContextManager[Any]:
    """llmcompressor's AWQ pins memory for an accelerator, and fails where there is none."""
    return mock.patch("llmcompressor.pipelines.cache.IntermediatesCache.pin_memory")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """bitsandbytes logs every 8-bit product and asks for an unused kernel, and torch warns of GPTQ's tracing."""
    with ExitStack() as levels:
        for name in ("bitsandbytes.autograd._functions", "bitsandbytes.backends.cpu.ops", "torch.fx._symbolic_trace"):
            logger = logging.getLogger(name)
            levels.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def no_library_bars() -> AbstractContextManager[Any]:
    """llmcompressor and compressed-tensors draw bars for every layer, and have no switch for them.

    They use tqdm's own class. Subclasses, such as evenhand's and the hub's for downloads, are left alone.
    """
    stock = tqdm.__init__

    def start(bar: Any, *arguments: Any, **options: Any) -> None:
        stock(bar, *arguments, **options | ({"disable": True} if type(bar).__module__.startswith("tqdm") else {}))

    return mock.patch.object(tqdm, "__init__", start)
