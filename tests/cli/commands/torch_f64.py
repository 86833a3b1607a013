"""An --exec command that runs the adapter's functions in f64, and rounds once."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "scripts"))
import ml_dtypes
import numpy as np
import torch
from halfcheck_exec import NumPy, call, serve
from torch_ops import OPS

np.seterr(all="ignore")


def widened(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(np.int64 if value.dtype.kind == "i" else np.float64))


def rounded_once(wide, dtype):
    """The libraries go through f32, which is harmless if that step rounds to odd."""
    single = wide.astype(np.float32)
    if dtype == np.float32:
        return single
    single = np.where(abs(single) > abs(wide), np.nextafter(single, np.float32(0)), single)
    odd = single.view(np.uint32) | (single != wide).astype(np.uint32)
    return odd.view(np.float32).astype(dtype)


def in_f64(function):
    def run(dtype, **given):
        arguments = {name: widened(value) for name, value in given.items()}
        out = call(function, arguments, {"dtype": torch.float64}).detach().numpy()
        return out if dtype == np.bool_ else rounded_once(out, dtype)

    return run


def cast(x, saturate, dtype):
    largest = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    return rounded_once(x.astype(np.float64).clip(-largest, largest), dtype)


def scaled_matmul(a, b, scale_a, scale_b, **_):
    """PyTorch's own takes only fp8."""
    return a @ b.mT * scale_a[:, None] * scale_b


def embedding_bag_backward(indices, scale_grad_by_freq, **rest):
    """PyTorch's own divides by another row's count, even in f64."""
    out = OPS["embedding_bag_backward"](indices=indices, **rest)
    counts = torch.bincount(indices, minlength=len(out)).clamp(min=1)
    return out / counts[:, None] if scale_grad_by_freq else out


stand_ins = {"scaled_matmul": scaled_matmul, "embedding_bag_backward": embedding_bag_backward}
functions = {op: in_f64(each) for op, each in (OPS | stand_ins).items()}
serve(functions | {"cast": cast}, NumPy())
