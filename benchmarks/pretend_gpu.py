"""Make the meta device behave as a GPU does, on a machine that has none.

Alone, the meta device has no values, so a step that reads one stops, and it lets many a CPU tensor
through that CUDA would refuse. Here each meta tensor has its values on the CPU, every operation is
held to CUDA's rules about devices, and each time that CUDA would wait is counted.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

META, CPU = torch.device("meta"), torch.device("cpu")
COPIES = ("_to_copy", "copy_", "_foreach_copy_")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
TAKE_A_NUMBER = ("fill", "masked_fill", "index_fill", "_foreach_", "floor_divide", "rsub")
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Misplaced(RuntimeError):
    """CUDA would refuse this operation."""


class _MetaGenerator(torch.Generator):
    """Draws on the CPU, and says that it is on the device."""

    device = META


class _AnyGenerator(type):
    """`torch.Generator`, which then takes the meta device too."""

    real = torch.Generator

    def __call__(cls, device: Any = "cpu") -> Any:
        return _MetaGenerator() if torch.device(device) == META else cls.real(device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.real)


def _caller() -> str:
    """The innermost line of cogbottle that is running."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("cogbottle."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "outside cogbottle"


def _tensors(nest: Any) -> list[Tensor]:
    if isinstance(nest, list | tuple):
        return [tensor for part in nest for tensor in _tensors(part)]
    return [nest] if isinstance(nest, Tensor) else []


def _mapped(change: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """As torch's `tree_map`, which would take most of a small step's time."""
    if isinstance(nest, list | tuple):
        return type(nest)([_mapped(change, part) for part in nest])
    return change(nest) if isinstance(nest, Tensor) else nest


def _laid_over(storage: Any, like: Tensor, tensor: Tensor | None = None) -> Tensor:
    tensor = torch.empty(0, dtype=like.dtype, device=storage.device) if tensor is None else tensor
    tensor.set_(storage, 0, (0,), (1,))  # at its full size, meta would want to resize the storage
    return tensor.as_strided_(like.shape, like.stride(), like.storage_offset())


def _values(tensor: Tensor) -> Tensor:
    return _laid_over(vars(tensor.untyped_storage())["values"], tensor)


def _disguised(values: Tensor, storages: dict[int, Any], tensor: Tensor | None = None) -> Tensor:
    """A meta tensor for `values`. It has their address, by which SAM's fast path knows it."""
    real = values.untyped_storage()
    storage = storages.get(real._cdata)
    if storage is None or storage.data_ptr() != real.data_ptr():
        storage = torch._C._construct_storage_from_data_pointer(
            real.data_ptr(), META, real.nbytes()
        )
        vars(storage)["values"] = real
    return _laid_over(storage, values, tensor)


def _require_one_device(func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    name = func.overloadpacket.__name__
    if name in COPIES or name.endswith("_like") or name.startswith("new_"):
        return
    given = _tensors([*args, *kwargs.values()])
    if name in INDEXING and args[0].is_meta:  # the indices may stay on the CPU
        given = [tensor for tensor in _tensors(args[2:]) if tensor.ndim]
    elif torch.Tag.pointwise in func.tags or name.startswith(TAKE_A_NUMBER):
        written = [*_tensors(args[0] if name.endswith("_") else ()), kwargs.get("out")]
        given = [tensor for tensor in given if tensor.ndim or any(tensor is w for w in written)]
    if shapes := [tuple(tensor.shape) for tensor in given if not tensor.is_meta]:
        raise Misplaced(f"{name} got a CPU tensor of shape {shapes[0]}, at {_caller()}")
    if kwargs.get("generator") is not None:
        raise Misplaced(f"{name} got a CPU generator, at {_caller()}")


def _require_one_layout(func: Any, args: Any) -> None:
    if not func.overloadpacket.__name__.startswith("_fused_adam"):
        return
    for parts in zip(*args[:4], strict=True):  # a weight, its gradient and its two averages
        steps = ([s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in parts)
        if len(set(map(tuple, steps))) > 1:
            raise Misplaced(f"fused Adam got a weight in two layouts, at {_caller()}")


def _waits(func: Any, args: Any, kwargs: dict[str, Any], ends_on_device: bool) -> int:
    """How often the host would wait: for a value, for a size, or for a blocking copy."""
    name = func.overloadpacket.__name__
    if name == "_to_copy":
        uploads_behind = ends_on_device and kwargs.get("non_blocking")
        return int(args[0].is_meta != ends_on_device and not uploads_behind)
    if name in COPIES:
        pairs, behind = zip(_tensors(args[0]), _tensors(args[1]), strict=True), any(args[2:])
        return sum(a.is_meta != b.is_meta and not (behind and a.is_meta) for a, b in pairs)
    if name in INDEXING:
        return sum(index.dtype == torch.bool or not index.is_meta for index in _tensors(args[1]))
    return int(bool(READS.intersection(func.tags)))


class _Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waits: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self.run(func, args, kwargs or {})

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        held = {id(t): t for t in _tensors([*args, *kwargs.values()]) if t.is_meta}
        if func.is_view or not (held or kwargs.get("device") == META):
            return func(*args, **kwargs)
        _require_one_device(func, args, kwargs)
        _require_one_layout(func, args)
        copies_into = args[0].device if func is torch.ops.aten.copy_.default else META
        ends_on_device = (kwargs.get("device") or copies_into) == META
        if count := _waits(func, args, kwargs, ends_on_device):
            self.waits[_caller()] += count

        values = {key: _values(tensor) for key, tensor in held.items()}
        args, named = _mapped(lambda t: values.get(id(t), t), (args, list(kwargs.values())))
        on_cpu = {"device": CPU} if "device" in kwargs else {}
        result = func(*args, **dict(zip(kwargs, named, strict=True)) | on_cpu)
        if not ends_on_device:
            return result
        given = {id(values[key]): tensor for key, tensor in held.items()}
        storages = {
            values[key].untyped_storage()._cdata: tensor.untyped_storage()
            for key, tensor in held.items()
        }
        return _mapped(lambda t: _disguised(t, storages, given.get(id(t))), result)


class _Literals(TorchFunctionMode):
    """`torch.tensor([1, 2], device="meta")` drops its numbers before any operation sees them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(kwargs.get("generator"), _MetaGenerator) and kwargs.get("device") == META:
            return func(*args, **kwargs | {"device": CPU}).to(META, non_blocking=True)
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            device = kwargs.get("device") or (args[0].device if func is Tensor.new_tensor else CPU)
            if torch.device(device) == META and not isinstance(args[-1], Tensor):
                made = func(*args, **kwargs | {"device": CPU})
                return made.detach().to(META).requires_grad_(made.requires_grad)
        if func in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(p) if isinstance(p, list) and p else p for p in parts)
            args = (args[0], index, *args[2:])
        return func(*args, **kwargs)


def _as_cpu(function: Any, *args: Any, **kwargs: Any) -> Any:
    named = {"device_type": "cpu"} if "device_type" in kwargs else {}
    return function(*("cpu" if word == "meta" else word for word in args), **kwargs | named)


def _admissions() -> dict[str, Any]:
    """What torch keeps for real devices. Autocast is accepted, and changes no precision."""
    autocast, device_module = torch.autocast.__init__, torch.get_device_module
    no_generator = SimpleNamespace(manual_seed=lambda seed: None)  # draws come from the CPU's
    return {
        "torch.Generator": _AnyGenerator("Generator", (), {}),
        "torch.autocast.__init__": lambda *args, **kwargs: _as_cpu(autocast, *args, **kwargs),
        "torch.is_autocast_enabled": partial(_as_cpu, torch.is_autocast_enabled),
        "torch.get_device_module": lambda d: no_generator if str(d) == "meta" else device_module(d),
        "torch.optim.optimizer._get_fused_kernels_supported_devices": lambda: ["cpu", "meta"],
        "torch.utils._foreach_utils._get_foreach_kernels_supported_devices": lambda: ["meta"],
    }


@contextmanager
def pretend_gpu() -> Iterator[Counter[str]]:
    """A block in which `META` acts as a GPU. Gives the count of waits, by line of cogbottle."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
        for target, replacement in _admissions().items():
            stack.enter_context(patch(target, replacement))
        operations = _Operations()
        with _Literals(), operations:
            yield operations.waits
