"""Softmax with one program a row, and the whole row in registers."""

import torch
import triton
import triton.language as tl
from torch_adapter import serve


@triton.jit  # type: ignore[untyped-decorator]
def softmax_kernel(out: tl.tensor, x: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    lanes = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * cols + lanes
    row = tl.load(x + places, mask=lanes < cols, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + places, weights / tl.sum(weights, axis=0), mask=lanes < cols)


def softmax(x: torch.Tensor) -> torch.Tensor:
    rows, cols = x.shape
    out = torch.empty_like(x)
    if out.numel() > 0:
        softmax_kernel[(rows,)](out, x, cols, BLOCK=triton.next_power_of_2(cols))
    return out


if __name__ == "__main__":
    serve({"softmax": softmax}, device="cuda")
