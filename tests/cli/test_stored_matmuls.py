"""One stored matmul decides, although its inputs were not designed to expose anything."""

import functools

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

BLOCK = 16
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def chopped(x, dtype):
    spare = np.uint64(52 - ml_dtypes.finfo(dtype).nmant)
    return (x.astype(np.float64).view(np.uint64) >> spare << spare).view(np.float64)


def accumulate(blocks, narrow):
    return functools.reduce(
        lambda total, block: narrow(np.add(total, block, dtype=np.float64)), blocks, 0.0
    )


def in_f32(blocks):
    return accumulate(blocks, np.float32)


def split_k(blocks, parts, partial):
    return in_f32([in_f32(part).astype(partial) for part in np.split(blocks, parts)])


def outputs(blocks, dtype, cancels):
    """Each kernel's output, and the cause of its failure if it is faulty."""
    partials = np.array([in_f32(part) for part in np.split(blocks, 16)])
    narrow = "narrow_accumulator"
    kernels = {
        "f32": (in_f32(blocks), None),
        "split_k": (in_f32(partials), None),
        "tensor_cores": (accumulate(blocks, lambda x: chopped(x, np.float32)), None),
        "accumulator": (accumulate(blocks, lambda x: x.astype(dtype)), narrow),
        "atomic_partials": (accumulate(partials.astype(dtype), lambda x: x.astype(dtype)), narrow),
        "store": (chopped(in_f32(blocks), dtype), "truncation"),
    }
    # Among terms of one sign, rounding a few partial sums costs less than legal truncation does.
    if cancels:
        kernels |= {f"{n}_partials": (split_k(blocks, n, dtype), narrow) for n in (4, 16)}
    return kernels


def test_truncating_adds_beside_a_dominant_term_are_no_truncating_store(halfcheck, tmp_path):
    draw = np.random.default_rng(1)
    a = (np.abs(draw.standard_normal((64, 8192))) / 1000).astype(np.float16)
    a[:, 0] = 1
    b = draw.standard_normal((8192, 64)).astype(np.float16)
    terms = map(np.outer, a.T.astype(np.float64), b.astype(np.float64))
    out = accumulate(terms, lambda x: chopped(x, np.float32)).astype(np.float16)
    save_file({"a": a, "b": b, "out": out}, tmp_path / "case", {"op": "matmul", "dtype": "f16"})
    assert halfcheck("verify", "case").code == 0


# The first shape is screened by norms, and the second is summed term by term.
@pytest.mark.parametrize("m, k, n", [(64, 4096, 64), (40, 1024, 56)])
@pytest.mark.parametrize("data", ["standard_normal", "random"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_verdicts_and_causes(halfcheck, tmp_path, dtype, data, m, k, n):
    draw = getattr(np.random.default_rng(k), data)
    a, b = draw((m, k)).astype(DTYPES[dtype]), draw((k, n)).astype(DTYPES[dtype])
    a_blocks = a.astype(np.float64).reshape(m, -1, BLOCK).swapaxes(0, 1)
    blocks = a_blocks @ b.astype(np.float64).reshape(-1, BLOCK, n)
    kernels = outputs(blocks, DTYPES[dtype], cancels=data == "standard_normal")
    for name, (out, _) in kernels.items():
        tensors = {"a": a, "b": b, "out": out.astype(a.dtype)}
        save_file(tensors, tmp_path / name, {"op": "matmul", "dtype": dtype})
    run = halfcheck("verify", *kernels, "--json", "-")
    assert {case["id"]: (case["verdict"], case.get("cause")) for case in run.cases} == {
        name: ("fail" if cause else "pass", cause) for name, (_, cause) in kernels.items()
    }
