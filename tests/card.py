"""A second torch device, `card`, whose memory is really the CPU's, but which refuses what CUDA refuses.

Mixing devices and `.numpy()` raise an error there, and READS counts the reads by the host. Import this after
transformers and peft. It uses private calls of torch 2.13, and cannot be undone within a process.
"""

import collections
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME, aten, CPU = "card", torch.ops.aten, torch._C.DispatchKey.CPU
READS = collections.Counter()  # reads by the host, each of which would stall a GPU, by line of the product
MIXING = {"_copy_from", "_copy_from_and_resize", "copy_", "index", "index_put_", "_index_put_impl_"}
STALLS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


class Module(_DummyBackendModule):
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])
    empty_cache = synchronize = set_device = staticmethod(lambda *_: None)


_setup_privateuseone_for_python_backend(NAME, Module())
torch.autograd.set_multithreading_enabled(False)
CARD = torch.device(NAME, 0)
torch.accelerator.current_accelerator = lambda check_available=False: torch.device(NAME)
torch.accelerator.device_count = lambda: 1
torch.accelerator.is_available = lambda: False


def is_far(x):
    return isinstance(x, torch.Tensor) and x.device.type == NAME


def near(x):
    if is_far(x):
        memory = getattr(x.untyped_storage(), "memory", None) or torch.UntypedStorage(0)
        return torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())
    return torch.device("cpu") if isinstance(x, torch.device) and x.type == NAME else x


def far(x, into=None):
    if not isinstance(x, torch.Tensor):
        return x
    memory = x.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CARD, memory.nbytes())
    storage.memory = memory
    into = torch._C._acc.create_empty_tensor((0,), x.dtype) if into is None else into
    return aten.set_.source_Storage_storage_offset._op_dk(CPU, into, storage, x.storage_offset(), x.shape, x.stride())


def count_read():
    frame = sys._getframe()
    while frame.f_back and "/evenhand/" not in frame.f_code.co_filename:
        frame = frame.f_back
    READS[f"{frame.f_code.co_filename.rpartition('/evenhand/')[2]}:{frame.f_lineno}"] += 1


class Generator(torch._C.Generator):
    """The dispatcher wraps a generator anew, so those made for the device are known by their address."""

    def __new__(cls, device="cpu"):
        made = super().__new__(cls, "cpu")
        if torch.device(device).type == NAME:
            GENERATORS[made._cdata] = made
        return made


GENERATORS = {}
torch.Generator = Generator


def fallback(op, *args, **kwargs):
    name, leaves = op.__name__.split(".")[0], tree_leaves((args, kwargs))
    if op.is_view or name == "set_":
        return op._op_dk(CPU, *args, **kwargs)
    if name not in MIXING and any(isinstance(x, torch.Tensor) and x.is_cpu and x.dim() for x in leaves):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {NAME} and cpu")
    if name.startswith(("index", "_index")) and args[0].is_cpu:
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
    if any(isinstance(x, torch._C.Generator) and x._cdata not in GENERATORS for x in leaves):
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    masked = name.startswith(("index", "_index")) and any(is_far(x) and x.dtype == torch.bool for x in leaves[1:])
    if name in STALLS or masked or (name == "_copy_from" and args[1].is_cpu):
        count_read()
    if name == "_copy_from":
        near(args[1]).copy_(near(args[0]))
        return args[1]
    twins = {id(x): (x, near(x)) for x in leaves if is_far(x)}

    def to_near(x):
        return twins[id(x)][1] if id(x) in twins else near(x)

    result = op(*tree_map(to_near, args), **tree_map(to_near, kwargs))
    back = {}
    for x, twin in twins.values():
        if twin.shape != x.shape or twin.stride() != x.stride():
            far(twin, into=x)
        back[id(twin)] = x
    return tree_map(lambda y: back[id(y)] if id(y) in back else far(y), result)


_library = torch.library.Library("_", "IMPL")
_library.fallback(fallback, "PrivateUse1")
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("convolution_overrideable", lambda *a: fallback(aten.convolution.default, *a), "PrivateUse1")

_deepcopy = torch.Tensor.__deepcopy__  # the stock one allocates a storage, which this device cannot do
torch.Tensor.__deepcopy__ = lambda x, memo: (
    x.detach().clone().requires_grad_(x.requires_grad) if is_far(x) else _deepcopy(x, memo)
)
