"""An --exec command that runs the adapter's functions in f64, and rounds once."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "scripts"))
import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F
from halfcheck_exec import NumPy, call, serve
from torch.nn.attention import SDPBackend, sdpa_kernel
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


def stored(tensor, dtype):
    array = tensor.detach().numpy()
    return array if dtype == np.bool_ else rounded_once(array, dtype)


def in_f64(function, further_dtype=None):
    def run(dtype, **given):
        arguments = {name: widened(value) for name, value in given.items()}
        result = call(function, arguments, {"dtype": torch.float64})
        if isinstance(result, dict):
            return {name: stored(each, dtype) for name, each in result.items()}
        out, *further = result if isinstance(result, tuple) else (result,)
        rest = [stored(each, further_dtype or dtype) for each in further]
        return (stored(out, dtype), *rest) if rest else stored(out, dtype)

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


def layer_norm(x, eps, **rest):
    rstd = (x.var(-1, correction=0) + eps).rsqrt()
    return OPS["layer_norm"](x, eps=eps, **rest), x.mean(-1), rstd


def rms_norm(x, eps, **rest):
    return OPS["rms_norm"](x, eps=eps, **rest), (x.square().mean(-1) + eps).rsqrt()


def attention(q, k, v, **options):
    """PyTorch's fused kernel gives zeros for a NaN query over a few keys, even in f64."""
    with sdpa_kernel(SDPBackend.MATH):
        out = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
    fused = OPS["attention"](q, k, v, **options)
    return (out, fused[1]) if isinstance(fused, tuple) else out


stand_ins = {"scaled_matmul": scaled_matmul, "embedding_bag_backward": embedding_bag_backward}
with_statistics = {"layer_norm": layer_norm, "rms_norm": rms_norm, "attention": attention}
functions = {op: in_f64(each) for op, each in (OPS | stand_ins).items()}
functions |= {op: in_f64(each, np.float32) for op, each in with_statistics.items()}
serve(functions | {"cast": cast}, NumPy())
