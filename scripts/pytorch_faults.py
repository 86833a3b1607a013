#!/usr/bin/env python3
"""Shows each fault in docs/pytorch-findings.md with PyTorch alone, on the CPU.

Right values are exact, or come from Python's own f64 arithmetic.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import bfloat16 as bf16
from torch import float16 as f16

# What was run, what PyTorch gave, and the answer, rounded to the dtype.
Finding = tuple[str, Any, float]


def ones_into_one_row(n: int, dtype: torch.dtype, in_bags: bool) -> Any:
    table = torch.zeros(1, 1, dtype=dtype, requires_grad=True)
    indices = torch.zeros(n, dtype=torch.int64)
    if in_bags:
        F.embedding_bag(indices, table, torch.arange(n), mode="sum").sum().backward()
    else:
        F.embedding(indices, table).sum().backward()
    return table.grad


def bag_mean(value: float, n: int, dtype: torch.dtype) -> Any:
    table = torch.full((1, 1), value, dtype=dtype)
    return F.embedding_bag(torch.zeros(1, n, dtype=torch.int64), table, mode="mean")


def table_findings() -> Iterator[Finding]:
    yield "embedding_bag backward, f16: 2,050 ones", ones_into_one_row(2050, f16, True), 2050
    yield "embedding_bag backward, bf16: 258 ones", ones_into_one_row(258, bf16, True), 258
    yield "embedding backward, f16: 2,050 ones", ones_into_one_row(2050, f16, False), 2050
    yield "embedding_bag mean, f16: 40000, 40000", bag_mean(40000, 2, f16), 40000
    yield "embedding_bag mean, f16: 66,000 of 0.125", bag_mean(0.125, 66000, f16), 0.125
    yield "embedding_bag mean, bf16: 2,056 of 3", bag_mean(3, 2056, bf16), 3

    table = torch.zeros(4, 1, requires_grad=True)
    bag = F.embedding_bag(torch.tensor([[1, 1, 3]]), table, mode="sum", scale_grad_by_freq=True)
    yield "scale_grad_by_freq: row 3 of 1, 1, 3", torch.autograd.grad(bag.sum(), table)[0][3], 1

    ones = torch.ones(2050, 2, dtype=f16)
    added = torch.zeros(1, 2, dtype=f16).index_add(0, torch.zeros(2050, dtype=torch.int32), ones)
    yield "index_add, f16, i32 indices: 2,050 ones", added[0, 0], 2050


def range_findings() -> Iterator[Finding]:
    yield "randperm(258), bf16: distinct values", len(torch.randperm(258, dtype=bf16).unique()), 258
    yield (
        "arange(0, 100, 0.1), f16: element 657",
        torch.arange(0, 100, 0.1, dtype=f16)[657],
        65.6875,
    )
    yield (
        "linspace(2.7, -5, 7), bf16: element 2",
        torch.linspace(2.7, -5, 7, dtype=bf16)[2],
        137 / 1024,
    )
    yield "linspace(6e4, -6e4, 3), f16: element 0", torch.linspace(6e4, -6e4, 3, dtype=f16)[0], 6e4


def element_findings() -> Iterator[Finding]:
    def each(value: float, dtype: torch.dtype, n: int = 64) -> torch.Tensor:
        return torch.full((n,), value, dtype=dtype)

    near_tie = each(1 + 2**-11 + 2**-30, torch.float64)
    yield "cast, f64 to f16: 1 + 2^-11 + 2^-30", near_tie.to(f16)[0], 1 + 2**-10
    yield "erf, bf16: 2^-30", torch.erf(each(2**-30, bf16))[0], 144 * 2**-37
    yield "rsqrt, bf16, in a scalar tail: 1.59375", torch.rsqrt(each(1.59375, bf16, 1)), 203 / 256
    yield "gelu, f32: inf", F.gelu(each(math.inf, torch.float32))[0], math.inf
    tail = round(float(F.gelu(each(-3.390625, torch.float32))[0]), 7)
    yield "gelu, f32: -3.390625", tail, round(-3.390625 * math.erfc(3.390625 / 2**0.5) / 2, 7)
    gradient = torch.ops.aten.sigmoid_backward(each(60000, f16), each(-0.5, f16))
    yield "sigmoid_backward, f16: grad 60000, y -0.5", gradient[0], -44992
    added = torch.add(each(-300, f16), each(1000, f16), alpha=0.3)
    yield "add, f16: -300 + 0.3 * 1000", added[0].abs().round(decimals=3), 0


def sum_findings() -> Iterator[Finding]:
    # One thread would not split the sum. These examples are cut for two.
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    fours = torch.tensor([4, -4], dtype=f16).repeat_interleave(20000)
    overflowed = fours.sum()
    ones = torch.tensor([1, -1], dtype=bf16).repeat_interleave(20000)
    ones[0] = 2
    rounded = ones.sum()
    torch.set_num_threads(threads)
    yield "sum, f16, two threads: 20,000 each of 4 and -4", overflowed, 0
    yield "sum, bf16, two threads: 2, 19,999 of 1 and 20,000 of -1", rounded, 1


def row_findings() -> Iterator[Finding]:
    logits = torch.zeros(65520, dtype=f16)
    yield "log_softmax, f16: 65,520 zeros", torch.log_softmax(logits, -1)[0], -11.09375
    two = torch.tensor([0, -8], dtype=f16)
    yield "log_softmax, f16: the first of 0, -8", two.log_softmax(-1)[0], -1407 * 2**-22
    logits = torch.tensor([[0, -33]] * 2100, dtype=f16)
    loss = F.cross_entropy(logits, torch.ones(2100, dtype=torch.int64))
    yield "cross_entropy, f16: 2,100 losses of 33", loss, 33
    q = torch.ones(1, 1, 2, 8, dtype=f16)
    attended = F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=-1.0)
    yield "causal attention, f16: ones with scale -1", attended[0, 0, 0, 0], 1
    keys = torch.ones(1, 1, 3, 4)
    attended = F.scaled_dot_product_attention(keys[:, :, :1] * math.nan, keys, keys)
    yield "attention, f32: NaNs in the output of a NaN query, 3 keys", attended.isnan().sum(), 4
    grad = torch.zeros(1, 1, 33, 1, dtype=f16)
    grad[0, 0, [0, 1, 32], 0] = torch.tensor([2048, 1, -2048], dtype=f16)
    v = torch.ones(1, 1, 1, 1, dtype=f16, requires_grad=True)
    F.scaled_dot_product_attention(0 * grad, torch.zeros_like(v), v).backward(grad)
    yield "attention backward, f16: grad_v for 2048, 1, zeros, -2048", v.grad, 1
    x = torch.tensor([128, 128, 129], dtype=bf16, requires_grad=True)
    last = torch.autograd.grad(F.layer_norm(x, (3,))[2], x)[0][2]
    yield "layer_norm backward, bf16: 128, 128, 129", round(float(last), 2), 0


if __name__ == "__main__":
    print("PyTorch", torch.__version__)
    for findings in (table_findings, range_findings, element_findings, sum_findings, row_findings):
        for what, got, right in findings():
            verdict = "right" if float(got) == right else "WRONG"
            print(f"{verdict}  {what} gives {float(got):.8g}, for {right:.8g}")
