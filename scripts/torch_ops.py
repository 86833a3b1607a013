"""Each halfcheck op as a user of PyTorch would call it, in the dtype that was asked for."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_quantized
from halfcheck_exec import Unsupported
from torch import Tensor

Function = Callable[..., Any]


def gradient(forward: Function, x: Tensor, grad: Tensor) -> Any:
    return torch.autograd.grad(forward(x.requires_grad_()), x, grad)[0]


def embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, **options: Any) -> Any:
    return F.embedding_bag(indices, weight, offsets, **options)


def embedding_bag_backward(grad: Tensor, weight: Tensor, **rest: Any) -> Any:
    return gradient(lambda table: embedding_bag(table, **rest), weight, grad)


def embedding_bag_weights_backward(grad: Tensor, indices: Tensor, **rest: Any) -> Any:
    def forward(weights: Tensor) -> Any:
        return embedding_bag(indices=indices, mode="sum", per_sample_weights=weights, **rest)

    return gradient(forward, grad.new_ones(indices.shape), grad)


def embedding_backward(grad: Tensor, indices: Tensor, vocab: int, padding_idx: int | None) -> Any:
    table = grad.new_zeros(vocab, grad.shape[-1])
    return gradient(lambda weight: F.embedding(indices, weight, padding_idx), table, grad)


def dot(x: Tensor, y: Tensor, incx: int, incy: int, dtype: torch.dtype, out_dtype: Any) -> Any:
    if dtype != x.dtype:
        raise Unsupported(f"torch.dot cannot give {out_dtype} from {x.dtype}")
    return torch.dot(x[::incx], y[::incy])


def randperm(n: int, count: int, seed: int, dtype: torch.dtype) -> Any:
    torch.manual_seed(seed)
    out = torch.empty(count, n, dtype=dtype)
    for row in out:
        torch.randperm(n, out=row)
    return out


def arange(n: int, start: float, step: float, dtype: torch.dtype) -> Any:
    if step == 0:
        raise Unsupported("torch.arange takes no step of 0")
    # An end between two elements keeps rounding from changing the length.
    return torch.arange(start, start + max(n - 0.5, 0) * step, step, dtype=dtype)


def cast(x: Tensor, saturate: bool, dtype: torch.dtype) -> Any:
    # Each format has one rule, and e4m3's differs between releases.
    if saturate != math.isfinite(torch.tensor(math.inf).to(dtype).item()):
        raise Unsupported(f"PyTorch {'never' if saturate else 'always'} saturates to {dtype}")
    return x.to(dtype)


def cross_entropy(x: Tensor, target: Tensor, **options: Any) -> Any:
    if target.dtype != torch.int64:
        raise Unsupported("PyTorch takes only i64 targets")
    return F.cross_entropy(x.flatten(0, -2), target.flatten(), **options)


def layer_norm(x: Tensor, **options: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], **options)


def rms_norm(x: Tensor, **options: Any) -> Any:
    return F.rms_norm(x, x.shape[-1:], **options)


def norm_backward(norm: Function, grad: Tensor, eps: float, **leaves: Tensor | None) -> Any:
    given = {name: leaf.requires_grad_() for name, leaf in leaves.items() if leaf is not None}
    gradients = torch.autograd.grad(norm(eps=eps, **given), list(given.values()), grad)
    names = ["out" if name == "x" else f"grad_{name}" for name in given]
    return dict(zip(names, gradients, strict=True))


def layer_norm_backward(grad: Tensor, x: Tensor, eps: float, weight: Tensor | None = None) -> Any:
    bias = None if weight is None else torch.zeros_like(weight)
    return norm_backward(layer_norm, grad, eps, x=x, weight=weight, bias=bias)


def rms_norm_backward(grad: Tensor, x: Tensor, eps: float, weight: Tensor | None = None) -> Any:
    return norm_backward(rms_norm, grad, eps, x=x, weight=weight)


def matmul(a: Tensor, b: Tensor, trans_a: bool, trans_b: bool, out_dtype: Any, dtype: Any) -> Any:
    a, b = a.mT if trans_a else a, b.mT if trans_b else b
    if dtype == a.dtype:
        return torch.matmul(a, b)
    if a.dim() > 3:
        raise Unsupported(f"only torch.mm and torch.bmm can give {out_dtype} from {a.dtype}")
    return (torch.mm if a.dim() == 2 else torch.bmm)(a, b, out_dtype=dtype)


def gemv(a: Tensor, x: Tensor, trans_a: bool, out_dtype: Any, dtype: torch.dtype) -> Any:
    if dtype != a.dtype:
        return matmul(a, x[:, None], trans_a, False, out_dtype, dtype)[:, 0]
    return torch.mv(a.mT if trans_a else a, x)


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    rowwise: bool,
    out_dtype: str,
    dtype: torch.dtype,
) -> Any:
    if a.is_cuda and (b.shape[0] % 16 or b.shape[1] % 16 or a.dtype == torch.float8_e5m2):
        raise Unsupported("on a GPU, PyTorch needs n and k in multiples of 16, and not two e5m2")
    if rowwise:
        scale_a, scale_b = scale_a[:, None], scale_b[None, :]
    return torch._scaled_mm(a, b.mT, scale_a, scale_b, out_dtype=dtype)


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    if q.is_cpu and q.numel() and k.numel():  # What the call below runs there, with its lse.
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=q.size(1) != k.size(1), **options)


def attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, output: Tensor, lse: Tensor, **options: Any
) -> Any:
    if not q.is_cpu:
        raise Unsupported("PyTorch takes a saved output and lse alone only on the CPU")
    if not (q.numel() and k.numel()):
        return torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return backward(grad, q, k, v, output, lse, dropout_p=0.0, **options)


def paged_attention(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_tables: Tensor, lengths: Tensor, scale: Any
) -> Any:
    """PyTorch has no such op. This gathers each sequence's keys, works in f32 and rounds once."""
    wide = q.dtype if q.dtype == torch.float64 else torch.float32
    factor = q.size(-1) ** -0.5 if scale is None else scale
    out = torch.empty_like(q)
    for seq, (table, length) in enumerate(zip(block_tables, lengths, strict=True)):
        k, v = (cache[table].flatten(0, 1)[:length].transpose(0, 1) for cache in (k_cache, v_cache))
        groups = torch.unflatten(q[seq].to(wide), 0, (len(k), -1))
        out[seq] = ((factor * (groups @ k.to(wide).mT)).softmax(-1) @ v.to(wide)).flatten(0, 1)
    return out


def rope(x: Tensor, positions: Tensor, base: float, interleaved: bool) -> Any:
    """PyTorch has no such op. As in Llama's code, it works in f32 and rounds once."""
    wide = x.dtype if x.dtype == torch.float64 else torch.float32
    dim = x.shape[-1]
    angles = torch.outer(positions.to(wide), base ** (-torch.arange(0, dim, 2, dtype=wide) / dim))
    pair_axis = -1 if interleaved else -2
    pairs = torch.unflatten(x.to(wide), -1, (dim // 2, 2) if interleaved else (2, dim // 2))
    first, second = pairs.unbind(pair_axis)
    cos, sin = angles.cos(), angles.sin()
    turned = torch.stack((first * cos - second * sin, second * cos + first * sin), pair_axis)
    return turned.flatten(-2).to(x.dtype)


def add_rms_norm(x: Tensor, residual: Tensor, **options: Any) -> Any:
    total = x + residual
    return {"out": rms_norm(total, **options), "residual": total}


def topk_softmax(x: Tensor, k: int, renormalize: bool) -> Any:
    weights, indices = x.float().softmax(-1).topk(k)
    out = weights / weights.sum(-1, keepdim=True) if renormalize else weights
    return {"out": out, "indices": indices}


def unary(function: Function) -> Function:
    return lambda x, **options: function(x, **options)


def binary(function: Function) -> Function:
    return lambda x, y: function(x, y)


def along_rows(function: Function) -> Function:
    return lambda x, **options: function(x, dim=-1, **options)


OPS: dict[str, Function] = {
    "embedding_bag": embedding_bag,
    "embedding_bag_backward": embedding_bag_backward,
    "embedding_bag_weights_backward": embedding_bag_weights_backward,
    "embedding": lambda weight, indices: F.embedding(indices, weight),
    "embedding_backward": embedding_backward,
    "index_select": lambda x, indices: torch.index_select(x, 0, indices),
    "index_add": lambda x, indices, source, alpha: x.index_add(0, indices, source, alpha=alpha),
    "dot": dot,
    "randperm": randperm,
    "arange": arange,
    "linspace": lambda start, end, n, dtype: torch.linspace(start, end, n, dtype=dtype),
    "cast": cast,
    **{
        name: unary(getattr(torch, name))
        for name in ("sigmoid", "exp", "log", "tanh", "erf", "sqrt", "rsqrt")
    },
    **{name: unary(getattr(F, name)) for name in ("silu", "softplus", "gelu")},
    **{
        name: binary(getattr(torch, name))
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "mul", "div")
    },
    "sigmoid_backward": lambda grad, y: torch.ops.aten.sigmoid_backward(grad, y),
    "swiglu": lambda x, y: F.silu(x) * y,
    "axpy": lambda x, y, alpha: torch.add(y, x, alpha=alpha),
    **{
        name: along_rows(getattr(torch, name))
        for name in ("sum", "mean", "var", "cumsum", "softmax", "log_softmax")
    },
    "norm": along_rows(torch.linalg.vector_norm),
    "softmax_backward": lambda grad, y: torch.ops.aten._softmax_backward_data(grad, y, -1, y.dtype),
    "cross_entropy": cross_entropy,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "layer_norm_backward": layer_norm_backward,
    "rms_norm_backward": rms_norm_backward,
    "add_rms_norm": add_rms_norm,
    "topk_softmax": topk_softmax,
    "matmul": matmul,
    "gemv": gemv,
    "scaled_matmul": scaled_matmul,
    "attention": attention,
    "attention_backward": attention_backward,
    "paged_attention": paged_attention,
    "rope": rope,
    **torch_quantized.OPS,
}
