"""One stored matmul decides, although its inputs were not designed to expose anything."""

import functools

import numpy as np
import pytest
from safetensors.numpy import save_file

SIDE = 32
BLOCK = 16


def chopped(x, dtype):
    nearest = x.astype(dtype)
    return np.where(abs(nearest) > abs(x), np.nextafter(nearest, dtype(0)), nearest)


def accumulate(blocks, narrow):
    return functools.reduce(lambda total, block: narrow(total + block), blocks, np.zeros(1))


def in_f32(blocks):
    return accumulate(blocks, np.float32)


def split_k(blocks, partial):
    return in_f32([in_f32(part).astype(partial) for part in np.split(blocks, 16)])


SOUND = {
    "f32": in_f32,
    "split_k": lambda blocks: split_k(blocks, np.float32),
    "truncating_adds": lambda blocks: accumulate(blocks, lambda x: chopped(x, np.float32)),
}
FAULTY = {
    "f16_accumulator": lambda blocks: accumulate(blocks, np.float16),
    "f16_partials": lambda blocks: split_k(blocks, np.float16),
    "truncating_store": lambda blocks: chopped(in_f32(blocks), np.float16),
}


@pytest.mark.parametrize("k", [4096, 65536])
@pytest.mark.parametrize("data", ["standard_normal", "random"])
def test_verdicts(halfcheck, tmp_path, data, k):
    draw = getattr(np.random.default_rng(k), data)
    a, b = draw((SIDE, k)).astype(np.float16), draw((k, SIDE)).astype(np.float16)
    a_blocks = a.astype(np.float64).reshape(SIDE, -1, BLOCK).swapaxes(0, 1)
    blocks = a_blocks @ b.astype(np.float64).reshape(-1, BLOCK, SIDE)
    for name, kernel in (SOUND | FAULTY).items():
        tensors = {"a": a, "b": b, "out": kernel(blocks).astype(np.float16)}
        save_file(tensors, tmp_path / name, {"op": "matmul", "dtype": "f16"})
    run = halfcheck("verify", *SOUND, *FAULTY, "--json", "-")
    verdicts = {case["id"]: case["verdict"] for case in run.cases}
    assert verdicts == dict.fromkeys(SOUND, "pass") | dict.fromkeys(FAULTY, "fail")
