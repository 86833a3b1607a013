"""Softmax with one program a row, and the whole row in registers."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def softmax(out: tl.tensor, x: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    lanes = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * cols + lanes
    row = tl.load(x + places, mask=lanes < cols, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + places, weights / tl.sum(weights, axis=0), mask=lanes < cols)
