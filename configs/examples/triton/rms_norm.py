"""RMS normalisation with one program a row, in two passes over rows of any length."""

import torch
import triton
import triton.language as tl
from torch_adapter import serve


@triton.jit  # type: ignore[untyped-decorator]
def rms_norm_kernel(
    out: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    cols: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * cols
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, cols, BLOCK):
        lanes = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + lanes, mask=lanes < cols, other=0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, axis=0) / cols + eps)
    for start in range(0, cols, BLOCK):
        lanes = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + lanes, mask=lanes < cols).to(tl.float32)
        gains = tl.load(weight + lanes, mask=lanes < cols).to(tl.float32)
        tl.store(out + row + lanes, values * scale * gains, mask=lanes < cols)


def rms_norm(x: torch.Tensor, eps: float, weight: torch.Tensor | None = None) -> torch.Tensor:
    rows, cols = x.shape
    out = torch.empty_like(x)
    gains = x.new_ones(cols) if weight is None else weight
    rms_norm_kernel[(rows,)](out, x, gains, cols, eps, BLOCK=1024)
    return out


if __name__ == "__main__":
    serve({"rms_norm": rms_norm}, device="cuda")
