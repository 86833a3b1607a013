"""The ops of test_formula_causes.py in f32, with the one fault that the first argument names."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3] / "scripts"))
from halfcheck_exec import NumPy, serve

np.seterr(all="ignore")
F32 = np.float32


class Kernels:
    def __init__(self, fault, dtype):
        self.fault, self.dtype = fault, dtype

    def step(self, name, x):
        is_rounded = self.fault in (f"rounded_{name}", "rounded_all")
        return x.astype(self.dtype).astype(F32) if is_rounded else x

    def add(self, x):
        n = x.shape[-1]
        if self.fault == "narrow_sum" and n > 0:
            return np.cumsum(x.astype(self.dtype), -1, self.dtype)[..., -1:].astype(F32)
        if self.fault == "lost_tail" and n > 64:
            x = x[..., : n // 8 * 8]
        return x.sum(-1, keepdims=True)

    def multiply(self, a, b):
        a, b = a.astype(F32), b.astype(F32)
        if self.fault == "lost_tail" and len(b) > 64:
            return a[:, : len(b) // 8 * 8] @ b[: len(b) // 8 * 8]
        total = np.zeros((len(a), b.shape[1]), F32)
        for k in range(0, len(b), 16):
            total = total + a[:, k : k + 16] @ b[k : k + 16]
            total = total.astype(self.dtype).astype(F32) if self.fault == "narrow_sum" else total
        return total

    def total(self, terms):
        return self.add(terms.astype(F32))[..., 0].astype(self.dtype)

    def product(self, left, right):
        return self.multiply(left, right).astype(self.dtype)

    def layer(self, left, right, shift):
        return np.maximum(self.multiply(left, right) + shift.astype(F32), 0).astype(self.dtype)

    def standardise(self, u, w, tiny=1e-5):
        both = u.astype(F32) + w.astype(F32)
        n, tiny = F32(both.shape[-1] - (self.fault == "wrong_count")), F32(tiny)
        centre = self.step("centre", self.add(both) / F32(both.shape[-1]))
        spread = self.add((both - centre) ** 2) / n
        if self.fault == "one_pass":
            spread = self.add(both * both) / n - centre * centre
        root = np.sqrt(spread) + tiny if self.fault == "eps_outside" else np.sqrt(spread + tiny)
        root = np.sqrt(spread) if self.fault == "no_eps" else root
        scale = self.step("scale", 1 / root)
        return {
            "both": both.astype(self.dtype),
            "y": ((both - centre) * scale).astype(self.dtype),
            "scale": scale[..., 0],
        }

    def shares(self, logits):
        x = logits.astype(F32) * F32(2)
        top = 0 if self.fault == "no_maximum" else x.max(-1, keepdims=True, initial=-np.inf)
        return (np.exp(x - top) / self.add(np.exp(x - top))).astype(self.dtype)

    def attend(self, q, k, v):
        scores = self.step("scores", q.astype(F32) @ k.astype(F32).T)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return (self.multiply(weights, v) / weights.sum(-1, keepdims=True)).astype(self.dtype)

    def blend(self, u, w):
        u, w = u.astype(F32), w.astype(F32)
        return (self.step("", u * F32(0.75)) - self.step("", w * w)).astype(self.dtype)


def served(op):
    return lambda **given: getattr(Kernels(sys.argv[1], next(iter(given.values())).dtype), op)(
        **given
    )


if __name__ == "__main__":
    ops = ("total", "product", "layer", "standardise", "shares", "attend")
    serve({op: served(op) for op in ops}, NumPy())
