"""Ops with several outputs or with steps: references, and with an argument, kernels for them."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3] / "scripts"))
from halfcheck_exec import NumPy, serve

MODE = sys.argv[1] if len(sys.argv) > 1 else "reference"
IS_KERNEL = MODE != "reference"
np.seterr(all="ignore")


def wide(x):
    return x.astype(np.float32) if IS_KERNEL else x


def truncated(x, dtype):
    nearest = x.astype(dtype)
    is_beyond = abs(nearest.astype(x.dtype)) > abs(x)
    return (nearest.view(np.uint16) - is_beyond.astype(np.uint16)).view(dtype)


def through_bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(x.dtype)


def add_rms_norm(x, residual, weight, eps):
    total = wide(x) + wide(residual)
    rstd = 1 / np.sqrt((total * total).mean(-1) + eps)
    out = (total * rstd[:, None] * wide(weight)).astype(x.dtype)
    stored = truncated(total, x.dtype) if MODE == "bad_residual" else total.astype(x.dtype)
    out = -out if MODE in ("bad_out", "bad_out_and_rstd") else out
    rstd = through_bf16(rstd) if MODE in ("bad_rstd", "bad_out_and_rstd") else rstd
    if MODE == "coarse_rstd":
        rstd = (rstd.view(np.uint32) & 0xFFFFFF80).view(np.float32)
    if MODE == "in_place":
        residual[...] = stored
        return out, rstd
    if MODE == "by_name":
        return {"rstd": rstd, "residual": stored, "out": out}
    if MODE == "misnamed":
        return {"out": out, "inv_rms": rstd}
    return out, stored, None if MODE == "no_rstd" else rstd


def quantise(x):
    x = wide(x)
    largest = np.maximum(abs(x).max(-1, keepdims=True), 1e-10)
    scaled = x * (127 / largest) if IS_KERNEL else x / (largest / 127)
    codes = np.trunc(scaled) if MODE == "bad_codes" else np.rint(scaled)
    scale = largest[:, 0] / (128 if MODE == "bad_scale" else 127)
    return codes.astype(np.int8), scale


def dequantise(codes, scale, offsets):
    """Takes e2m1, e8m0 and i4, and gives e2m1 and e8m0."""
    total = codes.astype(np.float32) * scale.astype(np.float32)[:, None]
    flipped = codes if MODE == "unflipped" else (-codes.astype(np.float32)).astype(codes.dtype)
    return total + offsets.astype(np.float32), flipped, scale


def abs_gradient(p, q, dtype):
    slope = np.sign(wide(p) - wide(q)) / 2
    at_tie = {"tie_is_negative": -0.5, "tie_is_large": 100}.get(MODE, 0)
    return np.where(p == q, at_tie, slope).astype(dtype)


def above_one(x, dtype):
    return (wide(x) >= 1 if MODE == "inclusive" else wide(x) > 1).astype(dtype)


def rounded_midway(x, y, dtype):
    x, y = wide(x), wide(y)
    ratio = x * (1 / y) if IS_KERNEL else x / y
    stored = truncated(ratio, ml_dtypes.bfloat16) if MODE == "truncating" else through_bf16(ratio)
    return (stored.astype(x.dtype) * 3).astype(dtype)


def is_larger(x, y, dtype):
    """A comparison of values that a kernel computes with errors of its own."""
    x, y = wide(x), wide(y)
    margin = x * (1 / y) - 3 if IS_KERNEL else x / y - 3
    larger = np.where(margin > 0, 8, 2)
    return np.where((abs(margin) < 1e-6) & (MODE == "halfway"), 5, larger).astype(dtype)


def product(a, b, dtype):
    out = wide(a) @ wide(b)
    if MODE == "truncating_adds":
        out = np.zeros(out.shape)
        for left, right in zip(a.T.astype(float), b.astype(float), strict=True):
            out = ((out + np.outer(left, right)).view(np.uint64) >> 29 << 29).view(float)
    return truncated(out, dtype) if MODE == "truncating" else out.astype(dtype)


FUNCTIONS = (
    add_rms_norm,
    quantise,
    dequantise,
    abs_gradient,
    above_one,
    rounded_midway,
    is_larger,
    product,
)
serve({function.__name__: function for function in FUNCTIONS}, NumPy())
