"""The stored cases that the benchmarks judge. Outputs come from PyTorch in f32, rounded once."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
from torch_ops import OPS

UNARY = ["sigmoid", "exp", "log", "tanh", "erf", "sqrt", "rsqrt", "silu", "softplus", "gelu"]
BINARY = ["add", "mul", "div", "swiglu", "lt"]
ROWS = ["sum", "mean", "norm", "var", "cumsum", "softmax", "log_softmax"]
NAMES = [
    *UNARY,
    *BINARY,
    *["axpy", "sigmoid_backward", "cast"],
    *ROWS,
    *["softmax_backward", "cross_entropy", "layer_norm", "rms_norm"],
    *["layer_norm_backward", "rms_norm_backward", "rope", "gemv"],
    *["embedding", "embedding_backward", "index_add", "embedding_bag", "embedding_bag_backward"],
    *["embedding_bag_weights_backward", "matmul", "attention"],
]


def inputs_of(op, dtype, scale):
    """The tensors and attributes of a case of about 30 million elements, times `scale`."""
    rows, cols = int(7168 * scale), 4096
    vocab, dim, n, bags = int(100000 * scale), 256, int(114688 * scale), int(4096 * scale)

    def normal(*shape):
        return torch.randn(*shape).to(dtype)

    def bag():
        offsets = torch.arange(bags) * (n // bags)
        return {"weight": normal(vocab, dim), "indices": indices, "offsets": offsets}

    indices = torch.randint(vocab, (n,))
    x = normal(rows, cols)
    match op:
        case "log" | "sqrt" | "rsqrt":
            return {"x": x.abs()}, {}
        case _ if op in UNARY or op in ROWS:
            return {"x": x}, {}
        case _ if op in BINARY or op == "axpy":
            return {"x": x, "y": normal(rows, cols)}, {"alpha": 0.3} if op == "axpy" else {}
        case "sigmoid_backward" | "softmax_backward":
            y = x.float().sigmoid() if op == "sigmoid_backward" else x.float().softmax(-1)
            return {"grad": normal(rows, cols), "y": y.to(dtype)}, {}
        case "cast":
            return {"x": torch.randn(rows, cols)}, {}
        case "cross_entropy":
            return {"x": x, "target": torch.randint(cols, (rows,))}, {}
        case "layer_norm":
            return {"x": x, "weight": normal(cols), "bias": normal(cols)}, {"eps": 1e-5}
        case "rms_norm":
            return {"x": x, "weight": normal(cols)}, {"eps": 1e-5}
        case "layer_norm_backward" | "rms_norm_backward":
            return {"grad": normal(rows, cols), "x": x, "weight": normal(cols)}, {"eps": 1e-5}
        case "rope":
            tensors = {"x": x.view(1, 32, rows, 128), "positions": torch.arange(rows)}
            return tensors, {"base": 10000.0, "interleaved": False}
        case "gemv":
            return {"a": x, "x": normal(cols)}, {}
        case "embedding":
            return {"weight": normal(vocab, dim), "indices": indices}, {}
        case "embedding_backward":
            attrs = {"vocab": vocab, "padding_idx": None}
            return {"grad": normal(n, dim), "indices": indices}, attrs
        case "index_add":
            tensors = {"x": normal(vocab, dim), "indices": indices, "source": normal(n, dim)}
            return tensors, {"alpha": 1}
        case "embedding_bag":
            return bag(), {"mode": "mean"}
        case "embedding_bag_backward":
            return bag() | {"grad": normal(bags, dim)}, {"mode": "sum"}
        case "embedding_bag_weights_backward":
            return bag() | {"grad": normal(bags, dim)}, {}
        case "matmul":
            return {"a": normal(int(2048 * scale), 3072), "b": normal(3072, 2048)}, {}
        case "attention":
            shape = (1, max(int(8 * scale), 1), 2048, 64)
            return {name: normal(*shape) for name in "qkv"}, {"is_causal": True}
    raise ValueError(op)


def compute(op, tensors, attrs, dtype):
    """The op's main output in `dtype`, as a user's script would call it."""
    wide = {key: t.to(dtype) if t.is_floating_point() else t for key, t in tensors.items()}
    plain = {"cast": lambda x: x, "matmul": lambda a, b: a @ b, "gemv": lambda a, x: a @ x}
    results = plain.get(op, OPS[op])(**wide, **attrs)
    if isinstance(results, dict):
        return results["out"]
    return results[0] if isinstance(results, tuple) else results


def write_case(op, dtype, scale, path):
    torch.manual_seed(1)
    tensors, attrs = inputs_of(op, dtype, scale)
    # PyTorch's gelu in f32 is too inaccurate in its tail to pass.
    out = compute(op, tensors, attrs, torch.float64 if op == "gelu" else torch.float32).detach()
    tensors["out"] = (out.to(dtype) if out.is_floating_point() else out).contiguous()
    save_file(tensors, path, {"op": op, "dtype": str(dtype), "attrs": json.dumps(attrs)})
    return attrs
