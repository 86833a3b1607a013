"""The quantisers and their products, for which PyTorch has no one call: their formulas in f32."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def in_groups(x: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """x in f32 with an axis for each group's elements, and each group's largest magnitude."""
    groups = torch.unflatten(x.float(), -1, (x.shape[-1] // length, length))
    return groups, groups.abs().amax(-1)


def quotients(groups: Tensor, divisors: Tensor, largest: float) -> Tensor:
    divided = torch.where(divisors[..., None] == 0, 0, groups / divisors[..., None])
    return divided.clamp(-largest, largest).flatten(-2)


def laid_out(scales: Tensor, swizzled: bool) -> Tensor:
    scales = scales.flatten(0, -2)
    if not swizzled:
        return scales
    padded = F.pad(scales, (0, -scales.shape[1] % 4, 0, -scales.shape[0] % 128))
    rows, blocks = padded.shape
    return padded.reshape(rows // 128, 4, 32, blocks // 4, 4).transpose(1, 3).reshape(rows, blocks)


def scaled(values: Tensor, scales: Tensor, length: int, swizzled: bool) -> Tensor:
    scales = scales.float()
    if swizzled:
        rows, blocks = scales.shape
        tiles = scales.reshape(rows // 128, blocks // 4, 32, 4, 4)
        scales = tiles.transpose(1, 3).reshape(rows, blocks)
    return values * scales.repeat_interleave(length, -1)[: values.shape[0], : values.shape[1]]


def quantize(
    x: Tensor,
    out_dtype: str,
    min_amax: float,
    power_of_two: bool,
    dtype: torch.dtype,
    group: int | None = None,
    scale_ub: Tensor | None = None,
) -> Any:
    largest = 127 if out_dtype == "i8" else torch.finfo(dtype).max
    groups, amax = in_groups(x, group or x.shape[-1])
    scale = (amax if scale_ub is None else amax.minimum(scale_ub)).clamp(min=min_amax) / largest
    if power_of_two:
        scale = scale.log2().ceil().exp2()
    codes = quotients(groups, scale, largest)
    return (codes.round() if out_dtype == "i8" else codes).to(dtype), scale


def mxfp8_quantize(
    x: Tensor, out_dtype: str, round_up: bool, swizzled: bool, dtype: torch.dtype
) -> Any:
    largest = torch.finfo(dtype).max
    groups, amax = in_groups(x, 32)
    top = 8 if out_dtype == "e4m3" else 15
    exponent = (amax / largest).log2().ceil() if round_up else amax.log2().floor() - top
    scale = exponent.clamp(-127, 127).double().exp2().float()
    codes = quotients(groups, scale, largest).to(dtype)
    return codes, laid_out(scale, swizzled).to(torch.float8_e8m0fnu)


def nvfp4_quantize(x: Tensor, swizzled: bool, global_scale: Tensor | None = None) -> Any:
    groups, amax = in_groups(x, 16)
    factor = 1 if global_scale is None else global_scale
    scale = (amax / 6 * factor).clamp(max=448).to(torch.float8_e4m3fn).float()
    values = quotients(groups, scale / factor, 6)
    # PyTorch cannot convert to e2m1. Its codes are 0.5 apart up to 2, 1 up to 4, and 2 from there.
    size = values.abs()
    coarse = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
    codes = (torch.where(size < 2, (2 * size).round(), coarse) + 8 * values.signbit()).byte()
    return codes, laid_out(scale, swizzled).to(torch.float8_e4m3fn)


def from_e2m1(pairs: Tensor) -> Tensor:
    both = pairs.view(torch.uint8).long()
    values = torch.tensor(E2M1 + [-size for size in E2M1])
    return values[torch.stack((both & 15, both >> 4), -1).flatten(-2)]


def block_matmul(length: int, decode: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    def multiply(a: Tensor, b: Tensor, swizzled: bool, dtype: torch.dtype, **rest: Any) -> Any:
        left = scaled(decode(a), rest["scale_a"], length, swizzled)
        right = scaled(decode(b), rest["scale_b"], length, swizzled)
        return (left @ right.mT * rest.get("alpha", 1)).to(dtype)

    return multiply


OPS: dict[str, Callable[..., Any]] = {
    "quantize_per_token": quantize,
    "quantize_per_group": quantize,
    "mxfp8_quantize": mxfp8_quantize,
    "nvfp4_quantize": nvfp4_quantize,
    "mxfp8_matmul": block_matmul(32, Tensor.float),
    "nvfp4_matmul": block_matmul(16, from_e2m1),
}
