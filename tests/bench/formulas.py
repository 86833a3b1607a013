"""Declared ops for the benchmarks, each beside the PyTorch that a user would write for it."""

import json

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

ROWS = ["rows", "cols"]
STATISTIC = {"shape": ["rows"], "type": "f32"}


def add_rms_norm(x, residual, weight):
    total = x + residual
    rstd = torch.rsqrt((total * total).mean(-1, keepdim=True) + 1e-5)
    return {"out": total * rstd * weight, "residual.after": total, "rstd": rstd[:, 0]}


def gated_layer_norm(x, gate, weight):
    return {"out": F.layer_norm(x, weight.shape, weight) * F.silu(gate)}


def gelu_layer_norm(x, weight):
    return {"out": F.layer_norm(F.gelu(x + weight, approximate="tanh"), weight.shape)}


def int8_rows(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return {"out": (x / scale).round(), "scale": scale[:, 0]}


OPS = {
    "declared_add_rms_norm": (
        add_rms_norm,
        {"x": ROWS, "residual": ROWS, "weight": ["cols"]},
        {"out": ROWS, "residual": ROWS, "rstd": STATISTIC},
        [
            "total = cast(x + residual, dtype)",
            "rstd = rsqrt(mean(total * total, -1) + 1e-5)",
            "out = total * rstd * weight",
            "residual = total",
        ],
    ),
    "declared_gated_layer_norm": (
        gated_layer_norm,
        {"x": ROWS, "gate": ROWS, "weight": ["cols"]},
        {"out": ROWS},
        ["out = (x - mean(x, -1)) * rsqrt(var(x, -1) + 1e-5) * weight * silu(gate)"],
    ),
    "declared_gelu_layer_norm": (
        gelu_layer_norm,
        {"x": ROWS, "weight": ["cols"]},
        {"out": ROWS},
        ["y = gelu_tanh(x + weight)", "out = (y - mean(y, -1)) * rsqrt(var(y, -1) + 1e-5)"],
    ),
    "declared_int8_rows": (
        int8_rows,
        {"x": ROWS},
        {"out": {"shape": ROWS, "type": "i8"}, "scale": STATISTIC},
        ["scale = amax(abs(x), -1) / 127", "out = cast(x / scale, i8)"],
    ),
    "declared_matmul": (
        lambda a, b: {"out": a @ b},
        {"a": ["m", "k"], "b": ["k", "n"]},
        {"out": ["m", "n"]},
        ["out = a @ b"],
    ),
    "declared_linear_relu": (
        lambda a, b, bias: {"out": torch.relu(a @ b + bias)},
        {"a": ["m", "k"], "b": ["k", "n"], "bias": ["n"]},
        {"out": ["m", "n"]},
        ["out = relu(a @ b + bias)"],
    ),
}


def compute(name, tensors, dtype):
    function, inputs, *_ = OPS[name]
    return function(*(tensors[key].to(dtype) for key in inputs))


def write_case(name, dtype, scale, path, spec):
    _, inputs, outputs, formula = OPS[name]
    extents = {
        "rows": int(7168 * scale),
        "cols": 4096,
        "m": int(2048 * scale),
        "k": 3072,
        "n": 2048,
    }
    dimensions = {each: 16 for shape in inputs.values() for each in shape}
    op = {"name": name, "dimensions": dimensions, "inputs": inputs, "outputs": outputs}
    spec.write_text(json.dumps({"ops": [op | {"formula": formula}]}))
    torch.manual_seed(1)
    tensors = {
        key: torch.randn([extents[d] for d in shape]).to(dtype) for key, shape in inputs.items()
    }
    for key, result in compute(name, tensors, torch.float32).items():
        declared = outputs[key.removesuffix(".after")]
        stored = (
            {"f32": torch.float32, "i8": torch.int8}[declared["type"]]
            if "type" in declared
            else dtype
        )
        tensors[key] = result.to(stored).contiguous()
    save_file(tensors, path, {"op": name, "dtype": str(dtype)})
