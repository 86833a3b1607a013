"""Runs a spec's formulas as the Python that they are, in NumPy's f32: numpy_formula.py SPEC

It is a sound kernel for any formula, and shares nothing with halfcheck's reading of one.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
from halfcheck_exec import NumPy, serve

F32 = np.float32
np.seterr(all="ignore")


def reduction(function):
    # NumPy adds in pairs only along contiguous axes, so both orders are tried.
    return lambda x, axis=None: function(x, axis=axis, keepdims=True)


def real(x):
    return np.asarray(x, F32)


def shifted(x, axis):
    return x - np.max(x, axis, keepdims=True)


def log_total(x, axis):
    return np.log(np.exp(shifted(x, axis)).sum(axis, keepdims=True))


def softmax(x, axis):
    powers = np.exp(shifted(x, axis))
    return powers * (1 / powers.sum(axis, keepdims=True))


def cast(x, dtype):
    if np.issubdtype(dtype, np.integer):
        return np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return real(real(x).astype(dtype))


def topk(x, k, axis):
    # Equal values come last first, which is not the order that halfcheck takes.
    indices = np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def index_add(x, axis, index, source):
    total = np.array(x, F32)
    np.add.at(np.moveaxis(total, axis, 0), index, np.moveaxis(source, axis, 0))
    return total


def erf(x):
    return real(np.vectorize(math.erf, otypes=[float])(x))


def on_reals(function):
    return lambda x: function(real(x))


NAMES = {
    **{n: on_reals(getattr(np, n)) for n in ("sqrt", "exp", "exp2", "log", "log2", "log1p")},
    **{n: on_reals(getattr(np, n)) for n in ("tanh", "sin", "cos", "floor", "sign", "abs")},
    **{n: getattr(np, n) for n in ("maximum", "minimum", "where", "inf", "pi", "flip", "isnan")},
    **{n: reduction(getattr(np, n)) for n in ("sum", "mean", "var", "amax", "amin")},
    "rsqrt": lambda x: 1 / np.sqrt(real(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-real(x))),
    "silu": lambda x: real(x) / (1 + np.exp(-real(x))),
    "erf": erf,
    "clamp": np.clip,
    "cumsum": np.cumsum,
    "softmax": softmax,
    "log_softmax": lambda x, axis: shifted(x, axis) - log_total(x, axis),
    "logsumexp": lambda x, axis: np.max(x, axis, keepdims=True) + log_total(x, axis),
    "transpose": lambda x: np.swapaxes(x, -1, -2),
    "reshape": lambda x, *shape: np.reshape(x, shape),
    "arange": np.arange,
    "zeros": lambda *shape: np.zeros(shape, F32),
    "cat": np.concatenate,
    "cast": cast,
    "topk": topk,
    "index_add": index_add,
    "i8": np.int8,
}
TYPES = {"f32": F32, "i8": np.int8, "i32": np.int32, "bool": np.bool_}


def kernel(op):
    def run(dtype, **given):
        names = NAMES | {"dtype": np.float16 if any(is_half(x) for x in given.values()) else F32}
        for name, value in given.items():
            names[name] = real(value) if is_half(value) else value
        for name, declared in op["inputs"].items():
            shape = declared["shape"] if isinstance(declared, dict) else declared
            if names.setdefault(name, None) is not None:
                names |= dict(zip(shape, given[name].shape, strict=True))
        exec("\n".join(op["formula"]), names)
        return {name: stored(names, name, declared) for name, declared in op["outputs"].items()}

    return run


def is_half(x):
    return getattr(x, "dtype", None) == np.float16


def stored(names, name, declared):
    declared = declared if isinstance(declared, dict) else {"shape": declared}
    dtype = TYPES.get(declared.get("type"), names["dtype"])
    shape = [eval(str(extent), names) for extent in declared["shape"]]
    return np.reshape(names[name], shape).astype(dtype)


serve({op["name"]: kernel(op) for op in json.loads(Path(sys.argv[1]).read_text())["ops"]}, NumPy())
