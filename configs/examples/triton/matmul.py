"""A tiled product of row-major matrices on tensor cores, summed in f32."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def matmul(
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
