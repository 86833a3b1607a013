"""Stored tensors whose sums are so long that their worst-case bound would let much through."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def judge(halfcheck, tmp_path):
    def run(op, out, *flags, **inputs):
        dtype = next(iter(inputs.values())).dtype
        tensors = inputs | {"out": np.array(out, dtype)}
        save_file(tensors, tmp_path / "case", {"op": op, "dtype": dtype.name})
        return halfcheck("verify", "case", "--json", "-", *flags)

    return run


def normal(seed, *shape, dtype=np.float16):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def in_f32(*arrays):
    return (array.astype(np.float32) for array in arrays)


def attend(q, k, v):
    """As fused kernels do, with probabilities rounded to the dtype."""
    dtype = q.dtype
    q, k, v = in_f32(q, k, v)
    scores = q @ k.swapaxes(-1, -2) / np.float32(np.sqrt(q.shape[-1]))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights.astype(dtype).astype(np.float32) @ v / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_one_wrong_head_among_eight(judge, dtype):
    q = normal(1, 1, 8, 1, 32, dtype=dtype)
    k, v = normal(2, 2, 1, 8, 32768, 32, dtype=dtype)
    sound = attend(q, k, v)
    assert judge("attention", sound, q=q, k=k, v=v).code == 0
    for head in (0, attend(q, k[:, :, :-4096], v[:, :, :-4096])[:, 5]):
        out = sound.copy()
        out[:, 5] = head
        (failure,) = judge("attention", out, q=q, k=k, v=v).failures
        assert failure["worst"]["index"][1] == 5


@pytest.mark.parametrize(("m", "n"), [(8, 16), (64, 64)])
def test_one_matmul_row_times_0_9(judge, m, n):
    a, b = normal(1, m, 28672), normal(2, 28672, n)
    out = np.matmul(*in_f32(a, b))
    assert judge("matmul", out, a=a, b=b).code == 0
    out[3] *= 0.9
    assert judge("matmul", out, a=a, b=b).failures[0]["worst"]["index"][0] == 3


@pytest.mark.parametrize(("n", "factor", "code"), [(30_000, 0.5, 1), (100_000, 1, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_lone_dot(judge, seed, n, factor, code):
    x, y = normal(seed, 2, n)
    assert judge("dot", factor * np.dot(*in_f32(x, y)), x=x, y=y).code == code


def test_a_truncating_store_in_one_row(judge):
    a, b = normal(1, 64, 4096, dtype="bfloat16"), normal(2, 4096, 1024, dtype="bfloat16")
    out = np.matmul(*in_f32(a, b))
    assert judge("matmul", out, a=a, b=b).code == 0
    out[9] = (out[9].view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert judge("matmul", out, a=a, b=b).code == 1


def test_a_row_that_is_off_by_less_than_any_elements_bound(judge):
    x = normal(1, 64, 50257, dtype=np.float32)
    out = x / np.sqrt((x.astype(np.float64) ** 2).mean(-1, keepdims=True) + 1e-5)
    assert judge("rms_norm", out, x=x).code == 0
    out[9] *= 1.0028
    (failure,) = judge("rms_norm", out, x=x).failures
    assert "in the row from out[9, 0]" in failure["reason"]


def test_a_row_that_zeros_would_pass_is_inconclusive(judge):
    a, b = normal(1, 8, 4096), normal(2, 4096, 32)
    b[:2] = 4
    a[6, :2] = 60000, -60000
    run = judge("matmul", a.astype(float) @ b.astype(float), a=a, b=b)
    assert run.code == 4
    assert "in the row from out[6, 0]" in run.cases[0]["reason"]


def test_rows_that_are_zero_or_cancel_are_conclusive(judge):
    a, b = normal(1, 8, 4096), normal(2, 4096, 32)
    b[2048:] = b[:2048]
    a[2] = 0
    a[6, 2048:] = -a[6, :2048]
    a[6, [0, 2048]] = 1e-3, 0
    assert judge("matmul", a.astype(float) @ b.astype(float), a=a, b=b).code == 0
