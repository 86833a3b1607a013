"""The command's side of `halfcheck --exec`, for any array library. See docs/frameworks.md."""

import hashlib
import inspect
import json
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

Functions = Mapping[str, Callable[..., Any]]

# halfcheck's name: the name in a safetensors file, and the one that the array libraries share.
DTYPES = {
    "f64": ("F64", "float64"),
    "f32": ("F32", "float32"),
    "f16": ("F16", "float16"),
    "bf16": ("BF16", "bfloat16"),
    "e4m3": ("F8_E4M3", "float8_e4m3fn"),
    "e5m2": ("F8_E5M2", "float8_e5m2"),
    "e4m3fnuz": ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
    "e5m2fnuz": ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
    "e2m3": ("F6_E2M3", "float6_e2m3fn"),
    "e3m2": ("F6_E3M2", "float6_e3m2fn"),
    "e2m1": ("F4", "float4_e2m1fn"),
    "e8m0": ("F8_E8M0", "float8_e8m0fnu"),
    "i64": ("I64", "int64"),
    "i32": ("I32", "int32"),
    "i16": ("I16", "int16"),
    "i8": ("I8", "int8"),
    "i4": ("U8", "int4"),
    "u64": ("U64", "uint64"),
    "u32": ("U32", "uint32"),
    "u16": ("U16", "uint16"),
    "u4": ("U8", "uint4"),
    "u8": ("U8", "uint8"),
    "bool": ("BOOL", "bool"),
}
PACKED_BITS = {"F6_E2M3": 6, "F6_E3M2": 6, "F4": 4}
# halfcheck takes the packed formats as U8 too, a code to a byte, which is how arrays hold them.
STORED_NAMES = {name: "U8" if stored in PACKED_BITS else stored for stored, name in DTYPES.values()}
LIBRARY_NAMES = dict(DTYPES.values())  # The last entry for U8 counts.


class Unsupported(Exception):
    """Raise this to skip a case. Any other exception fails it."""


class BadSetup(Exception):
    """The function does not fit its op. That is exit 2, and no verdict on a kernel."""


@dataclass
class RawTensor:
    dtype: str  # As the array libraries spell it: "bfloat16".
    shape: list[int]
    data: bytes | bytearray


class Framework(Protocol):
    """What the loop needs of an array library."""

    identity: dict[str, str]  # For reports: framework, version and device.

    def dtype(self, name: str) -> Any: ...
    def load(self, raw: RawTensor) -> Any: ...
    def store(self, tensor: Any) -> RawTensor: ...

    def after_error(self) -> None:
        """Raises if the device is beyond use, so that halfcheck starts a new process."""
        return None


class NumPy(Framework):
    """NumPy arrays in, and anything that numpy.asarray takes out. Narrow types need ml_dtypes."""

    def __init__(self, **identity: str) -> None:
        import numpy

        self.numpy = numpy
        self.identity = identity or {"framework": "NumPy", "version": numpy.__version__}

    def dtype(self, name: str) -> Any:
        if name.startswith(("bfloat", "float8_", "float6_", "float4_", "int4", "uint4")):
            import ml_dtypes

            return self.numpy.dtype(getattr(ml_dtypes, name))
        return self.numpy.dtype(name)

    def load(self, raw: RawTensor) -> Any:
        return self.numpy.frombuffer(raw.data, self.dtype(raw.dtype)).reshape(raw.shape)

    def store(self, tensor: Any) -> RawTensor:
        array = self.numpy.asarray(tensor)
        return RawTensor(array.dtype.name, list(array.shape), array.tobytes())


def unpacked(data: bytearray, bits: int) -> bytearray:
    if bits == 4:
        codes = bytearray(2 * len(data))
        codes[0::2] = data.translate(bytes(pair % 16 for pair in range(256)))
        codes[1::2] = data.translate(bytes(pair // 16 for pair in range(256)))
        return codes
    words = (int.from_bytes(data[at : at + 3], "little") for at in range(0, len(data), 3))
    codes = bytearray((word >> shift) % 2**bits for word in words for shift in range(0, 24, bits))
    return codes[: len(data) * 8 // bits]


def read_header(file: BinaryIO) -> Any:
    return json.loads(file.read(int.from_bytes(file.read(8), "little")))


def read_tensors(path: str) -> dict[str, RawTensor]:
    tensors = {}
    with open(path, "rb") as file:
        header = read_header(file)
        metadata = header.pop("__metadata__", {})
        start = file.tell()
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            data = bytearray(end - begin)
            file.seek(start + begin)
            file.readinto(data)
            stored, shape = entry["dtype"], entry["shape"]
            # A type that the format lacks is U8 with a label, such as "i4x2" for pairs of i4.
            label = metadata.get(f"{name}.dtype", "") if stored == "U8" else ""
            if stored in PACKED_BITS:
                data = unpacked(data, PACKED_BITS[stored])
            elif label.endswith("x2"):
                data, shape = unpacked(data, 4), [*shape[:-1], 2 * shape[-1]]
            dtype = DTYPES[label.removesuffix("x2")][1] if label else LIBRARY_NAMES[stored]
            tensors[name] = RawTensor(dtype, shape, data)
    return tensors


def write_tensors(path: str, tensors: Mapping[str, RawTensor]) -> None:
    entries = {}
    end = 0
    for name, tensor in tensors.items():
        if tensor.dtype not in STORED_NAMES:
            raise TypeError(f"the function returned {tensor.dtype} for {name}")
        entry = {"dtype": STORED_NAMES[tensor.dtype], "shape": tensor.shape}
        entries[name] = entry | {"data_offsets": [end, end := end + len(tensor.data)]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(tensor.data for tensor in tensors.values())


def write_out(path: str, out: RawTensor) -> None:
    write_tensors(path, {"out": out})


def op_inputs(path: str) -> list[str]:
    """The names of all the op's inputs, including optional ones that this case lacks."""
    with open(path, "rb") as file:
        names: str = read_header(file).get("__metadata__", {}).get("op_inputs", "")
    return names.split(",") if names else []


def resembles(parameter: str, name: str) -> bool:
    """As `w` does weight, `causal` is_causal, `epsilon` eps, and `sm_scale` scale."""

    def shortens(short: str, long: str) -> bool:
        return long.startswith(short) or set(short.split("_")) <= set(long.split("_"))

    # A name as short as `c` is in too many words by chance.
    return shortens(parameter.lower(), name) or (
        len(name) > 2 and shortens(name, parameter.lower())
    )


def refuse_misnamed(
    parameters: Mapping[str, inspect.Parameter], names: list[str], offered: Iterable[str]
) -> None:
    """A parameter under another name than the op's would make skips of the cases that set it."""
    known = [*names, *(name for name in offered if name not in names)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for each in parameters.values():
        if each.name in known or each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            continue
        is_required = each.default is each.empty
        # With a default, only a name whose lack makes skips is at stake: `acc_dtype` may stay.
        lacking = [name for name in (known if is_required else names) if name not in parameters]
        alike = [name for name in lacking if resembles(each.name, name)]
        # A buffer for the result is no misspelt out_dtype.
        if is_required or (alike and not takes_any and each.name != "out"):
            advice = f"did you mean '{alike[0]}'? It has" if alike else "it has"
            raise BadSetup(
                f"the op has nothing for the parameter '{each.name}'; {advice} {', '.join(known)}"
            )


def call(
    function: Callable[..., Any],
    given: dict[str, Any],
    offered: dict[str, Any],
    inputs: Iterable[str] = (),
) -> Any:
    """Passes arguments by name. What the function would have to ignore makes the case a skip."""
    parameters = inspect.signature(function).parameters
    refuse_misnamed(parameters, list(dict.fromkeys([*inputs, *given])), offered)
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name, value in given.items():
            if name not in parameters and value is not None and value is not False:
                raise Unsupported(f"the function has no parameter '{name}'")
        given = {name: value for name, value in given.items() if name in parameters}
    return function(**given, **{name: offered[name] for name in offered if name in parameters})


def by_name(result: Any, outputs: list[str], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """What a function returned, by output. It may have left an updated input in its argument."""
    if isinstance(result, Mapping):
        named = dict(result)
        if unknown := [name for name in named if name not in outputs]:
            raise BadSetup(f"the op has no output '{unknown[0]}'; it has {', '.join(outputs)}")
    else:
        items = result if isinstance(result, tuple) and len(outputs) > 1 else (result,)
        if len(items) > len(outputs):
            raise BadSetup(f"the function returned {len(items)} values for {', '.join(outputs)}")
        new = [name for name in outputs if name not in inputs]
        named = dict(zip(new if len(items) <= len(new) else outputs, items, strict=False))
    updated = {name: inputs[name] for name in outputs if name in inputs}
    return updated | {name: tensor for name, tensor in named.items() if tensor is not None}


def run_case(request: dict[str, Any], functions: Functions, framework: Framework) -> None:
    if request["op"] not in functions:
        raise Unsupported(f"no function for this op, only for {', '.join(functions)}")
    function = functions[request["op"]]
    main = next(iter(request["outputs"].values()))
    inputs = {name: framework.load(raw) for name, raw in read_tensors(request["input"]).items()}
    # A library may lack the type, and yet the function may give its codes.
    wants_dtype = "dtype" in inspect.signature(function).parameters
    dtype = framework.dtype(DTYPES[main["dtype"]][1]) if wants_dtype else None
    offered = {"dtype": dtype, "shape": tuple(main["shape"])}
    result = call(function, inputs | request["attrs"], offered, op_inputs(request["input"]))
    results = by_name(result, list(request["outputs"]), inputs)
    write_tensors(request["output"], {name: framework.store(results[name]) for name in results})


def code_digest() -> str:
    """Of the modules loaded so far, but for installed packages. `merge` compares shards by it."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed = tuple(os.path.join(folder, "") for folder in folders)
    # Lazy modules run code to answer for an attribute, and their specs do not.
    specs = [inspect.getattr_static(each, "__spec__", None) for each in list(sys.modules.values())]
    names = [getattr(spec, "origin", None) for spec in specs]
    names.append(getattr(sys.modules["__main__"], "__file__", None))
    paths = {os.path.abspath(name) for name in names if isinstance(name, str)}
    own = [Path(path) for path in paths if not path.startswith(installed) and os.path.isfile(path)]
    hashes = sorted(hashlib.sha256(path.read_bytes()).digest() for path in own)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def serve(functions: Functions, framework: Framework) -> None:
    """Answers halfcheck's requests until it has no more. `functions` is keyed by op."""
    # From here on, all that Python or a library prints is log, and cannot garble an answer.
    print(flush=True)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    about = {"code_digest": code_digest()}
    for line in sys.stdin:
        answer = {"status": "ok"}
        try:
            run_case(json.loads(line), functions, framework)
        except (Unsupported, NotImplementedError) as reason:
            answer = {"status": "unsupported", "message": str(reason).partition("\n")[0]}
        except BadSetup as reason:
            answer = {"status": "bad_setup", "message": str(reason)}
        except Exception as error:
            traceback.print_exc(limit=-3)
            framework.after_error()
            answer = {"status": "error", "message": f"{type(error).__name__}: {error}"}
        sys.stdout.flush()
        print(json.dumps(answer | about | framework.identity), file=answers, flush=True)
