"""Ops in f32 with the one fault that the first argument names."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3] / "scripts"))
from halfcheck_exec import NumPy, serve

np.seterr(all="ignore")


class Kernels:
    def __init__(self, fault, dtype):
        self.fault, self.dtype = fault, dtype

    def load(self, x):
        x = np.asarray(x, np.float32)
        if self.fault == "flushed_inputs":
            return np.where(abs(x) < float(ml_dtypes.finfo(self.dtype).tiny), x * 0, x)
        if self.fault == "tf32":
            return (x.view(np.uint32) >> 13 << 13).view(np.float32)
        return x

    def store(self, x):
        x = np.asarray(x)
        if self.fault == "rounded_twice":
            x = x.astype(np.float16)
        out = x.astype(self.dtype)
        if self.fault != "truncating_store":
            return out
        return np.asarray(out.view(np.uint16) - (abs(out.astype(x.dtype)) > abs(x))).view(out.dtype)

    def add(self, x):
        n = x.shape[-1]
        if self.fault == "narrow_sum" and n > 0:
            return np.cumsum(x.astype(self.dtype), -1, self.dtype)[..., -1:].astype(np.float32)
        if self.fault == "long_partials" and n > 8192:
            parts = np.add.reduceat(x, range(0, n, 4096), -1)
            return parts.astype(self.dtype).astype(np.float32).sum(-1, keepdims=True)
        if self.fault == "lost_tail" and n > 64:
            x = x[..., : n // 8 * 8]
        total = x.sum(-1, keepdims=True)
        if self.fault == "overflowing_sum":
            return np.where(total > 65520, np.inf, total)
        return total

    def sum(self, x):
        return self.store(self.add(self.load(x))[..., 0])

    def softmax(self, x):
        x = self.load(x)
        powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return self.store(powers / self.add(powers))

    def rms_norm(self, x, weight=None, eps=1e-5):
        x = self.load(x)
        count = x.shape[-1] - (self.fault == "wrong_count" and x.shape[-1] > 256)
        scale = 1 / np.sqrt(self.add(x * x) / np.float32(count) + np.float32(eps))
        if self.fault == "narrow_scale":
            scale = scale.astype(self.dtype).astype(np.float32)
        return self.store(x * scale * (1 if weight is None else self.load(weight)))

    def matmul(self, a, b):
        a, b = self.load(a), self.load(b)
        if self.fault != "narrow_sum":
            return self.store(a @ b * np.float32(1.01 if self.fault == "wrong_factor" else 1))
        total = np.float32(0)
        for k in range(0, len(b), 16):
            total = (total + a[:, k : k + 16] @ b[k : k + 16]).astype(self.dtype)
        return total


def served(op):
    return lambda x, **rest: getattr(Kernels(sys.argv[1], x.dtype), op)(x, **rest)


if __name__ == "__main__":
    serve({op: served(op) for op in ("sum", "softmax", "rms_norm")}, NumPy())
