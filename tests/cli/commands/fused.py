"""References for declared ops; with an argument, sound or faulty kernels for them."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3] / "scripts"))
from halfcheck_exec import NumPy, serve

MODE = sys.argv[1] if len(sys.argv) > 1 else "reference"
np.seterr(all="ignore")


def serial_sum(terms):
    if MODE == "narrow":
        terms = terms.astype(np.float16)
    if MODE == "lost" or (MODE == "lost_when_long" and terms.shape[-1] > 8192):
        terms = terms[..., : max(terms.shape[-1] - 1, 1)]
    return np.cumsum(terms[..., ::-1], -1, dtype=terms.dtype)[..., -1].astype(np.float32)


def total(terms):
    return terms.sum(-1) if MODE == "reference" else serial_sum(terms)


def as_kernel(function):
    def run(dtype, **given):
        if MODE == "broken":
            raise RuntimeError("no reference today")
        if MODE == "reference":
            return np.asarray(function(**given), dtype)
        wide = {k: v.astype(np.float32) if v.dtype == dtype else v for k, v in given.items()}
        out = np.asarray(function(**wide), np.float32)
        if MODE == "truncating":
            out = (out.view(np.uint32) & 0xFFFFE000).view(np.float32)
        return out.astype(dtype)

    return run


def gated_linear(a, w, bias):
    y = total(a[:, None, :] * w[None]) + bias
    return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def scaled_softmax(x):
    shift = 0 if MODE == "unshifted" else x.max(-1, keepdims=True)
    weights = np.exp((x - shift) * 0.5)
    return weights / total(weights)[:, None]


def gather_relu_sum(table, rows):
    return total(np.maximum(table[rows], 0))


def stored_sum(x, y):
    both = x + y
    return total(both.astype(np.float16).astype(np.float32) if MODE == "stores" else both)


FUNCTIONS = (gated_linear, scaled_softmax, gather_relu_sum, stored_sum)
serve({function.__name__: as_kernel(function) for function in FUNCTIONS}, NumPy())
