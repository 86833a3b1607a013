"""A tiled product of row-major matrices on tensor cores, summed in f32."""

import torch
import triton
import triton.language as tl
from torch_adapter import serve


@triton.jit  # type: ignore[untyped-decorator]
def matmul_kernel(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) // tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE))[:, None]
    cols = (tl.program_id(0) % tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        across = (start + tl.arange(0, DEPTH))[None, :]
        down = (start + tl.arange(0, DEPTH))[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0)
        right = tl.load(b + down * n + cols, mask=(down < k) & (cols < n), other=0)
        sums = tl.dot(left, right, sums)
    tl.store(out + rows * n + cols, sums, mask=(rows < m) & (cols < n))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.dim() > 2 and a.shape[0] != 1:
        raise NotImplementedError("one pair of matrices at a time")
    m, k, n = a.shape[-2], a.shape[-1], b.shape[-1]
    out = a.new_empty(*a.shape[:-1], n)
    tiles = triton.cdiv(m, 64) * triton.cdiv(n, 64)
    matmul_kernel[(tiles,)](out, a, b, m, n, k, TILE=64, DEPTH=32)
    return out


if __name__ == "__main__":
    serve({"matmul": matmul}, device="cuda")
