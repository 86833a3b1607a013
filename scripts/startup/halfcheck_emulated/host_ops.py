"""PyTorch's own kernels have no PTX, so its CPU kernels stand in for them at the CUDA key.

Device memory lies at host addresses, and so a CPU tensor can alias it with no copy.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import bridge

aten = torch.ops.aten
CPU = torch.device("cpu")
META = torch.device("meta")

# Their CUDA kernels launch nothing.
NATIVE = {
    "_efficientzerotensor",
    "_local_scalar_dense",
    "_nested_view_from_buffer",
    "_pin_memory",
    "empty",
    "empty_strided",
    "is_pinned",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
}
# Composite ops that pick a kernel by the device, and not through the dispatcher.
COMPOSITE = ["copy_", "convolution", "_convolution", "convolution_backward"]

library = torch.library.Library("aten", "IMPL")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([mapped(function, each) for each in value])
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return function(value)


def is_on_device(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def alias(tensor: torch.Tensor, storages: dict[int, Any]) -> torch.Tensor:
    storage = tensor.untyped_storage()
    address = storage.data_ptr()
    if address == 0:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
    if address not in storages:
        storages[address] = torch._C._construct_storage_from_data_pointer(
            address, CPU, storage.nbytes()
        )
    twin = torch.empty(0, dtype=tensor.dtype, device=CPU)
    twin.set_(storages[address], tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(twin, tensor.is_conj())
    torch._C._set_neg(twin, tensor.is_neg())
    return twin


def store(values: torch.Tensor, into: torch.Tensor) -> None:
    """Copies between CPU tensors, bit for bit even in a dtype that has no arithmetic."""
    if values.numel() > 0:
        as_integers = {1: torch.int8, 2: torch.int16}.get(values.itemsize, values.dtype)
        into.view(as_integers).copy_(values.resolve_neg().view(as_integers))


def empty_on_device(like: torch.Tensor) -> torch.Tensor:
    strides = torch.empty_like(like, device=META).stride()
    return torch.empty_strided(like.shape, strides, dtype=like.dtype, device="cuda")


def next_seed(generator: torch.Generator | None) -> int:
    generator = generator or torch.cuda.default_generators[0]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return hash((generator.initial_seed(), offset))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)


class Call:
    """One call of an op, with its arguments on the host."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.storages: dict[int, Any] = {}
        self.originals: dict[int, torch.Tensor] = {}  # By the id of each alias.
        self.generator: torch.Generator | None = None
        self.args, self.kwargs = mapped(self.on_host, (args, kwargs))

    def on_host(self, value: Any) -> Any:
        if is_on_device(value):
            twin = alias(value, self.storages)
            self.originals[id(twin)] = value
            return twin
        if isinstance(value, torch.Generator) and value.device.type == "cuda":
            self.generator = value
            return None
        return CPU if isinstance(value, torch.device) and value.type == "cuda" else value

    def run(self, seed: int | None) -> Any:
        with contextlib.nullcontext() if seed is None else seeded(seed):
            return on_cpu(self.op)(*self.args, **self.kwargs)

    def on_device(self, result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        target = self.originals.get(id(result))
        if target is None:
            return self.new_on_device(result)
        if result.data_ptr() == target.data_ptr() and result.numel() > 0:
            if (result.shape, result.stride()) != (target.shape, target.stride()):
                target.as_strided_(result.shape, result.stride())
        else:  # An `out` that was empty.
            store(result, alias(target.resize_(result.shape), {}))
        return target

    @staticmethod
    def new_on_device(result: torch.Tensor) -> torch.Tensor:
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            raise bridge.cannot_run("PyTorch's sparse, nested and quantized ops are not emulated")
        target = empty_on_device(result)
        store(result, alias(target, {}))
        return target

    def capture(self, seed: int | None) -> Any:
        """Allocates the results now, and computes them whenever the graph is replayed."""
        metas: dict[int, torch.Tensor] = {}
        targets: list[torch.Tensor] = []

        def on_meta(value: Any) -> Any:
            if id(value) not in self.originals:
                return META if value is CPU else value
            meta = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=META)
            metas[id(meta)] = self.originals[id(value)]
            return meta

        def allocate(meta: Any) -> Any:
            if not isinstance(meta, torch.Tensor):
                return meta
            target = metas[id(meta)] if id(meta) in metas else empty_on_device(meta)
            targets.append(alias(target.resize_(meta.shape) if target.numel() == 0 else target, {}))
            return target

        args, kwargs = mapped(on_meta, (self.args, self.kwargs))
        results = mapped(allocate, self.op(*args, **kwargs))
        self.originals.clear()  # The graph owns what was allocated during its capture.

        def replay() -> None:
            nonlocal seed
            seed = None if seed is None else hash((seed, 1))
            values: list[Any] = []
            with torch.no_grad():
                mapped(values.append, self.run(seed))
                for value, target in zip(filter(torch.is_tensor, values), targets, strict=True):
                    store(value, target)

        bridge.enqueue(torch.cuda.current_stream().cuda_stream, replay)
        return results


def wide_softmax(op: Any, x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
    return op(x.double(), dim, False).to(torch.float32 if half_to_float else x.dtype)


def wide_softmax_backward(
    op: Any, grad: torch.Tensor, out: torch.Tensor, dim: int, dtype: torch.dtype
) -> Any:
    return op(grad.double(), out.double(), dim, torch.float64).to(dtype)


def wide_sum(op: Any, x: torch.Tensor, *args: Any, dtype: torch.dtype | None = None) -> Any:
    result = dtype or x.dtype
    if result not in (torch.float16, torch.bfloat16):
        return op(x, *args, dtype=dtype)
    return op(x.to(result), *args, dtype=torch.float32).to(result)


def wide_product(op: Any, a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype) -> Any:
    return op.overloadpacket(a.float(), b.float()).to(dtype)


# Where only the CUDA kernel can change the dtype, or the CPU's is so much less accurate that a
# sound kernel would fail against it.
WIDENING: dict[str, Callable[..., Any]] = {
    "aten::_softmax": wide_softmax,
    "aten::_log_softmax": wide_softmax,
    "aten::_softmax_backward_data": wide_softmax_backward,
    "aten::_log_softmax_backward_data": wide_softmax_backward,
    "aten::sum.dim_IntList": wide_sum,
    "aten::mm.dtype": wide_product,
    "aten::bmm.dtype": wide_product,
}


@functools.cache
def on_cpu(op: Any) -> Callable[..., Any]:
    if op.name() in WIDENING:
        return functools.partial(WIDENING[op.name()], op)
    has_cpu_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")
    if has_cpu_kernel and not op.name().startswith("aten::_fused_rms_norm"):
        return op  # type: ignore[no-any-return]
    from torch._decomp import decomposition_table  # noqa: PLC0415

    if op not in decomposition_table:
        raise bridge.cannot_run(f"{op} has no CPU kernel, and PyTorch's own cannot be emulated")
    return decomposition_table[op]  # type: ignore[no-any-return]


@functools.cache
def find_op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def is_plain_copy(to: torch.Tensor, source: torch.Tensor, *_: object) -> bool:
    facts = [(x.dtype, x.shape, x.is_conj(), x.is_neg(), x.is_contiguous()) for x in (to, source)]
    return facts[0] == facts[1] and to.is_contiguous()


def run_on_host(name: str, *args: Any, **kwargs: Any) -> Any:
    bridge.raise_deferred_fault()
    op = find_op(name)
    if name == "copy_" and is_plain_copy(*args):
        # That is a cudaMemcpy, which tells when unwritten memory reaches the host.
        return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        call = Call(op, args, kwargs)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if torch._C._cuda_isCurrentStreamCapturing():
            return call.capture(
                torch.cuda.initial_seed() + len(bridge.host_functions) if is_random else None
            )
        results = call.run(next_seed(call.generator) if is_random else None)
        if name == "copy_":
            return args[0]
        return mapped(call.on_device, results)


def register() -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    names = {name.removeprefix("aten::") for name in registered if name.startswith("aten::")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of overriding a kernel.
        for name in names.union(COMPOSITE):
            if name.partition(".")[0] not in NATIVE and not is_view(name):
                library.impl(
                    name, functools.partial(run_on_host, name), "CUDA", allow_override=True
                )


def is_view(name: str) -> bool:
    packet, _, overload = name.partition(".")
    results = torch._C._get_schema(f"aten::{packet}", overload).returns
    return any(each.alias_info and not each.alias_info.is_write for each in results)
