"""Ops whose faults need extreme inputs: extreme_inputs.py reference | mended | FAULT"""

import sys

import numpy as np
from halfcheck_exec import NumPy, serve

MODE = sys.argv[1]
np.seterr(all="ignore")


def block_scale(x):
    blocks = np.abs(x).reshape(len(x), -1, 32)
    top = np.fmax.reduce(blocks, -1) if MODE == "skips_nan" else blocks.max(-1)
    code = np.where(np.isinf(top), 254, np.where(top == 0, 0, np.frexp(top)[1] + 118))
    return np.where(np.isnan(top), 255, np.clip(code, 0, 254))


def log_sum_exp(x):
    if MODE == "reference":
        top = x.max(-1, keepdims=True)
        return top[:, 0] + np.log(np.exp(x - top).sum(-1))
    top = np.full(len(x), 0 if MODE == "starts_at_zero" else -np.inf, x.dtype)
    total = np.zeros_like(top)
    for tile in np.array_split(x, min(x.shape[1], 4), -1):
        before, top = top, np.maximum(top, tile.max(-1))
        shift = top if MODE == "unguarded" else np.where(top == -np.inf, 0, top)
        total = total * np.exp(before - shift) + np.exp(tile - shift[:, None]).sum(-1)
    return top + np.log(total)


def add_layer_norm(x, residual, weight):
    total = x + residual
    mean = total.mean(-1, keepdims=True)
    variance = ((total - mean) ** 2).mean(-1, keepdims=True)
    if MODE == "one_pass":
        variance = np.maximum((total * total).mean(-1, keepdims=True) - mean * mean, 0)
    deviation = np.sqrt(variance) + 1e-5 if MODE == "eps_outside" else np.sqrt(variance + 1e-5)
    return (total - mean) / deviation * weight


def paged_decode(q, k, v, table, lengths):
    out = np.empty_like(q)
    for i, length in enumerate(lengths):
        used = -(-length // k.shape[1]) * k.shape[1] if MODE == "weights_unused" else length
        keys, values = (cache[table[i]].reshape(-1, q.shape[1])[:used] for cache in (k, v))
        scores = np.where(np.arange(used) < length, (keys * q[i]).sum(-1) * 0.25, -np.inf)
        weights = np.exp(scores - scores.max())
        out[i] = (weights[:, None] * values).sum(0) / weights.sum()
    return out


def as_command(function):
    def run(dtype, **given):
        if MODE == "reference":
            return np.asarray(function(**given), dtype)
        wide = {k: x.astype(np.float32) if x.dtype == dtype else x for k, x in given.items()}
        return function(**wide).astype(np.uint8 if function is block_scale else dtype)

    return run


FUNCTIONS = (block_scale, log_sum_exp, add_layer_norm, paged_decode)
serve({function.__name__: as_command(function) for function in FUNCTIONS}, NumPy())
