"""Store the blocks' weights in fewer bits. The stage is then what loads from the saved, packed checkpoint."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal

import transformers
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import AWQ_SCALES, experts, input_widths, projections, skeleton
from evenhand.backends.local.footprint import footprint
from evenhand.backends.local.formats import require
from evenhand.backends.local.loading import load_model
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.compression import oneshot
from evenhand.methods.compression.calibration import Calibration, facts_of
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.scoring.work import Work, WorkCounter

GROUP_SIZES = (128, 64, 32, 16)
ROUNDING_BYTES = 2000  # rounding, packing, saving and loading take about as long for each weight as reading so many
AWQ_TRIALS = 20  # scales that llmcompressor tries for each layer
PRUNED_FROM = 5.0  # percent of zeros
_KEEP_ZEROS = "GPTQ's error feedback would fill in a pruned model's zeros. Use rtn or awq, which keep them."


@options
class Quantization(Method):
    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked")
    seeded: ClassVar[bool] = False
    library: ClassVar[str]

    def load(self, model: ModelInfo, data: Data) -> Any:
        require(self.library, "Quantization")
        if model.packed:
            raise ConfigError("The weights are quantized already. Start from the model that they were made from.")
        if experts(skeleton(model)):
            raise ConfigError(
                f"This {model.config.model_type} model is a mixture of experts, and quantizing would miss the experts, "
                "which hold most of its weights. Quantize it elsewhere, and compare the two with method=checkpoint."
            )
        return None

    def after(self, model: ModelInfo, inputs: Any) -> ModelInfo:
        return replace(model, packed=True)

    def count_work(self, counter: WorkCounter, inputs: Any) -> Work:
        return Work(streamed=ROUNDING_BYTES * counter.shape.in_blocks, memory=counter.in_main_memory(counter.weights))


def _reload(model: Model, zeros: float, device_map: Any) -> None:
    """Swap the model for what its own checkpoint loads as."""
    packed, dtype = TemporaryDirectory(), model.dtype
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attempting to save a model with offloaded")  # the library's own wrappers
        model.save(Path(packed.name))
    model.release()
    model.become(load_model(Path(packed.name), dtype, device_map))
    model.keep(packed)
    if zeros >= PRUNED_FROM and footprint(model)[0] < zeros - 0.01:
        raise MethodError("Quantizing filled in some of the pruned model's zeros. Use rtn, which keeps them.")


@options
class Rtn(Quantization):
    bits: Literal[4, 8]
    """The number of bits for each weight."""
    group_size: PositiveInt | Literal["auto", "row"]
    """The number of weights that share a scale, or `row` for a whole row. `auto` is a row at 8 bits, and at 4 bits the
    largest of 128, 64, 32 and 16 that divides every layer's width."""
    symmetric: bool
    """Whether the levels are centred on zero. With false, each group also has a zero point."""

    library: ClassVar[str] = "llmcompressor"

    def load(self, model: ModelInfo, data: Data) -> Any:
        super().load(model, data)
        if model.config.model_type == "gpt2":
            raise ConfigError("llmcompressor does not see GPT-2's transposed layers. Use int8 or nf4.")
        if model.config.model_type == "modernbert":
            raise ConfigError("transformers cannot load ModernBERT in llmcompressor's format. Use int8 or nf4.")
        self._grid(model)
        return None

    def apply(self, model: Model, inputs: Any, context: Context) -> Outcome:
        return self._quantize(model, context, "rtn", [], {})

    def _grid(self, model: ModelInfo) -> oneshot.Grid:
        if self.group_size == "row" or (self.group_size == "auto" and self.bits == 8):
            return oneshot.Grid(self.bits, None, self.symmetric)
        widths = input_widths(model)
        for size in GROUP_SIZES if self.group_size == "auto" else [self.group_size]:
            if not any(width % int(size) for width in widths):
                return oneshot.Grid(self.bits, int(size), self.symmetric)
        raise ConfigError(f"group_size must divide the widths of the layers' inputs, which are {widths}. Or use row.")

    def _quantize(
        self, model: Model, context: Context, how: oneshot.How, windows: list[list[int]], more: dict[str, Any]
    ) -> Outcome:
        grid, zeros, device_map = self._grid(model.info), footprint(model)[0], model.device_map  # the library moves it
        fallbacks = oneshot.quantize(model, how, grid, windows, more, context.scratch)
        _reload(model, zeros, device_map)
        facts = {"Weights that share a scale": grid.group_size or "a row", **(facts_of(windows) if windows else {})}
        return Outcome(facts=facts, warnings=fallbacks)


@options
class Gptq(Rtn):
    calibration: Calibration
    """These options choose the text on which each layer's inputs are measured."""
    damping: PositiveFloat
    """The share of the Hessian's mean diagonal that is added to its diagonal."""

    def load(self, model: ModelInfo, data: Data) -> list[str] | None:
        super().load(model, data)
        if model.pruned:
            raise ConfigError(_KEEP_ZEROS)
        if model.config.model_type == "albert":
            raise ConfigError("GPTQ goes layer by layer, and ALBERT's layers share their weights. Use rtn.")
        return self.calibration.load(model, data)

    def count_work(self, counter: WorkCounter, inputs: list[str] | None) -> Work:
        work = self.calibration.count_work(counter, inputs, hessians=True, head=True)
        return super().count_work(counter, inputs) + work

    def apply(self, model: Model, inputs: list[str] | None, context: Context) -> Outcome:
        if footprint(model)[0] >= PRUNED_FROM:
            raise MethodError(_KEEP_ZEROS)
        windows = self.calibration.windows(model, inputs, context)
        return self._quantize(model, context, "gptq", windows, {"dampening_frac": self.damping})


@options
class Awq(Rtn):
    calibration: Calibration
    """These options choose the text on which each layer's inputs are measured."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> list[str] | None:
        super().load(model, data)
        if model.architecture not in AWQ_SCALES:
            raise ConfigError("AWQ would only round a model that is not built like Llama. Use gptq.")
        return self.calibration.load(model, data)

    def count_work(self, counter: WorkCounter, inputs: list[str] | None) -> Work:
        """Each trial runs a part of a block, and a block's parts together cost about as much as the whole."""
        tokens, length = self.calibration.size(counter.info, inputs)
        work = self.calibration.count_work(counter, inputs, head=True)
        work += counter.passes(tokens, 0, length, length) * AWQ_TRIALS
        inputs_of_parts = tokens * (counter.shape.inner + 4 * counter.shape.width) * counter.itemsize
        return super().count_work(counter, inputs) + work.holding(inputs_of_parts)

    def apply(self, model: Model, inputs: list[str] | None, context: Context) -> Outcome:
        return self._quantize(model, context, "awq", self.calibration.windows(model, inputs, context), {})


@options
class _BitsAndBytes(Quantization):
    library: ClassVar[str] = "bitsandbytes"

    def _quantize(self, model: Model, context: Context, **settings: Any) -> Outcome:
        """The library quantizes only as it loads."""
        network, dense, zeros = model.network, context.scratch / "dense", footprint(model)[0]
        chosen, dtype = projections(network), model.dtype
        others = [name for name, each in network.named_modules() if hasattr(each, "in_features") and name not in chosen]
        config = transformers.BitsAndBytesConfig(llm_int8_skip_modules=others, **settings)
        del network, chosen
        model.save(dense)
        model.become(load_model(dense, dtype, model.release(), quantization_config=config))
        _reload(model, zeros, model.device_map)
        return Outcome()


@options
class Int8(_BitsAndBytes):
    threshold: NonNegativeFloat
    """Input features that reach this size count as outliers, and are not quantized."""

    def apply(self, model: Model, inputs: Any, context: Context) -> Outcome:
        return self._quantize(model, context, load_in_8bit=True, llm_int8_threshold=self.threshold)


@options
class Nf4(_BitsAndBytes):
    def apply(self, model: Model, inputs: Any, context: Context) -> Outcome:
        settings = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": model.network.dtype}
        return self._quantize(model, context, load_in_4bit=True, **settings)
