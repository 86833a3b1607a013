"""Formulas against NumPy, which runs the same text in f32, and then the text with a fault in it."""

import json
import random
import sys

import pytest
from conftest import ROOT

KERNEL = ROOT / "tests/cli/commands/numpy_formula.py"
ROWS = ["rows", "cols"]
STATISTIC = {"shape": ["rows"], "type": "f32"}


def op(formula, inputs=None, outputs=None, **more):
    inputs = inputs or {"x": ROWS}
    shapes = [each["shape"] if isinstance(each, dict) else each for each in inputs.values()]
    typical = {"rows": 9, "cols": 96, "k": 80, "n": 50}
    dimensions = {name: typical[name] for shape in shapes for name in shape}
    outputs = outputs or {"out": ROWS}
    return dict(dimensions=dimensions, inputs=inputs, outputs=outputs, formula=formula, **more)


def indices(count, high):
    return {"shape": [count], "type": "index", "values": {"kind": "integers", "high": high}}


# Each op, and its faults: a piece of the text, what takes its place, and the output that fails.
OPS = {
    "add_layer_norm": (
        op(
            [
                "total = cast(x + residual, dtype)",
                "centred = total - mean(total, -1)",
                "rstd = rsqrt(mean(centred ** 2, -1) + 1e-5)",
                "out = centred * rstd * weight + bias",
                "residual = total",
            ],
            {"x": ROWS, "residual": ROWS, "weight": ["cols"], "bias": ["cols"]},
            {"out": ROWS, "residual": ROWS, "rstd": STATISTIC},
        ),
        [
            ("mean(centred ** 2, -1)", "mean(total ** 2, -1) - mean(total, -1) ** 2", "rstd"),
            ("rsqrt(mean(centred ** 2, -1) + 1e-5)", "1 / (sqrt(var(total, -1)) + 1e-5)", "rstd"),
            ("centred * rstd * weight", "cast(centred * rstd, dtype) * weight", "out"),
            ("residual = total", "residual = (x + residual) * (1 - 2 ** -12)", "residual"),
        ],
    ),
    "norm_gradients": (
        op(
            [
                "rstd = rsqrt(mean(x * x, -1) + 1e-5)",
                "z = x * rstd",
                "t = grad * weight",
                "out = (t - z * mean(t * z, -1)) * rstd",
                "grad_weight = sum(grad * z, 0)",
            ],
            {"x": ROWS, "grad": ROWS, "weight": ["cols"]},
            {"out": ROWS, "grad_weight": ["cols"]},
        ),
        [
            ("sum(grad * z, 0)", "-sum(grad * z, 0)", "grad_weight"),
            ("sum(grad * z, 0)", "sum(cast(grad * z, dtype), 0)", "grad_weight"),
        ],
    ),
    "linear_gelu": (
        op(
            [
                "y = a @ transpose(b) + bias",
                "out = 0.5 * y * (1 + tanh(sqrt(2 / pi) * (y + 0.044715 * y ** 3)))",
            ],
            {"a": ["rows", "k"], "b": ["cols", "k"], "bias": ["cols"]},
        ),
        [
            ("0.044715", "0.044751", "out"),
            ("a @ transpose(b)", "cast(a @ transpose(b), dtype)", "out"),
        ],
    ),
    "gated_product": (
        op(
            ["out = cast(silu(a) * g, dtype) @ b"],
            {"a": ["rows", "k"], "g": ["rows", "k"], "b": ["k", "cols"]},
        ),
        [("@ b", "[:, 1:] @ b[1:]", "out"), ("@ b", "@ b * (1 + 2 ** -10)", "out")],
    ),
    "capped_loss": (
        op(
            [
                "logits = 30 * tanh(x / 30)",
                "lse = logsumexp(logits, -1)",
                "out = softmax(logits, -1) - cast(arange(cols) == target[:, None], dtype)",
            ],
            {"x": ROWS, "target": indices("rows", "cols")},
            {"out": ROWS, "lse": STATISTIC},
        ),
        [("logsumexp(logits, -1)", "cast(logsumexp(logits, -1), dtype)", "lse")],
    ),
    "distance_gradient": (
        op(["out = sign(p - q) / 2"], {"p": ROWS, "q": ROWS}),
        [("sign(p - q)", "where(p > q, 1, -1)", "out")],
    ),
    "int8_rows": (
        op(
            ["scale = maximum(amax(abs(x), -1), 1e-10) / 127", "out = cast(x / scale, i8)"],
            outputs={"out": {"shape": ROWS, "type": "i8"}, "scale": STATISTIC},
        ),
        [
            ("x / scale", "floor(x / scale)", "out"),
            (
                "out = cast(x / scale, i8)",
                "out = cast(x / scale, i8); scale = cast(scale, dtype)",
                "scale",
            ),
        ],
    ),
    "attention_sink": (
        op(
            [
                "scores = cat([q @ transpose(keys) * 0.125, sink[:, None]], -1)",
                "out = softmax(scores, -1)[:, :n] @ v",
            ],
            {"q": ["rows", "k"], "keys": ["n", "k"], "v": ["n", "cols"], "sink": ["rows"]},
        ),
        [("softmax(scores, -1)[:, :n]", "softmax(scores[:, :n], -1)", "out")],
    ),
    "routing": (
        op(
            ["p, ids = topk(softmax(x, -1), 2, -1)", "out = p / sum(p, -1)"],
            outputs={"out": ["rows", 2], "ids": {"shape": ["rows", 2], "type": "i32"}},
        ),
        [("out = p /", "ids = flip(ids, -1); out = p /", "ids")],
    ),
    "decayed_scatter": (
        op(
            ["out = index_add(x, 0, goal, cumsum(source, -1) * sigmoid(source))"],
            {"x": ROWS, "goal": indices("n", "rows"), "source": ["n", "cols"]},
        ),
        [("cumsum(source, -1)", "cast(cumsum(source, -1), dtype)", "out")],
    ),
}


@pytest.fixture
def judge(check, tmp_path):
    def run(declared, as_run=None, *flags):
        for file, ops in ("spec.json", declared), ("kernel.json", as_run or declared):
            named = [{"name": f"op{i}"} | each for i, each in enumerate(ops)]
            (tmp_path / file).write_text(json.dumps({"ops": named}))
        names = ",".join(each["name"] for each in named)
        command = f"{sys.executable} {KERNEL} kernel.json"
        return check("--ops", "spec.json", "--op", names, "--exec", command, *flags)

    return run


@pytest.mark.parametrize("name", OPS)
def test_numpy_passes(judge, name):
    run = judge([OPS[name][0]], None, "--dtype", "f16")
    assert run.code == 0, run.failures[:1] or run.err


def test_weights_may_be_rounded_before_they_are_normalised(judge):
    sound = OPS["attention_sink"][0]
    flash = ["p = exp(scores - amax(scores, -1))", "out = cast(p[:, :n], dtype) @ v / sum(p, -1)"]
    run = judge([sound], [sound | {"formula": sound["formula"][:1] + flash}], "--dtype", "f16")
    assert run.code == 0, run.failures[:1] or run.err


@pytest.mark.parametrize(("name", "fault"), [(name, each) for name in OPS for each in OPS[name][1]])
def test_a_fault_fails_its_output(judge, name, fault):
    sound, (old, new, output) = OPS[name][0], fault
    faulty = sound | {"formula": [line.replace(old, new) for line in sound["formula"]]}
    run = judge([sound], [faulty], "--dtype", "f16", "--size", "smoke")
    assert run.code == 1, run.err
    outputs = run.report["results"][0].get("outputs", [{"name": "out", "verdict": "fail"}])
    assert output in {each["name"] for each in outputs if each["verdict"] == "fail"}


def expression(choose, depth):
    if depth == 0:
        return choose.choice(["x", "x", "y", "y", "w"]) + choose.choice(["", "", " * 0.3", " + 1"])
    a, b = f"({expression(choose, depth - 1)})", f"({expression(choose, choose.randrange(depth))})"
    forms = [f"{a} {sign} {b}" for sign in "+-*/"]
    forms += [f"{f}{a}" for f in ("exp", "tanh", "sigmoid", "silu", "erf", "sin", "floor", "abs")]
    forms += [f"{f}(abs{a} + 0.01)" for f in ("sqrt", "rsqrt", "log", "log1p")]
    forms += [f"{f}({a} * y, -1) * x" for f in ("sum", "mean", "var", "amax", "logsumexp")]
    forms += [
        f"{f}({a} - y, {choose.choice([0, 1])})" for f in ("softmax", "log_softmax", "cumsum")
    ]
    forms += [f"maximum({a}, {b})", f"where({a} < {b}, x, y)", f"cast({a}, dtype) * y"]
    return choose.choice([*forms, f"flip({a}, -1) * x", f"({a} * y) @ transpose(x) @ y"])


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_no_random_formula_fails_in_numpy(judge, dtype):
    choose = random.Random(dtype)
    inputs = {"x": ROWS, "y": ROWS, "w": ["cols"]}
    ops = [op([f"out = ({expression(choose, 3)}) * y"], inputs) for _ in range(40)]
    run = judge(ops, None, "--dtype", dtype, "--size", "smoke")
    assert not run.failures
    assert sum(case["verdict"] == "pass" for case in run.cases) > 0.7 * len(run.cases)


ADAM = op(
    [
        "v = 0.999 * v + 0.001 * g * g",
        "out = p - 0.001 * g / (sqrt(v / (1 - 0.999 ** step)) + 1e-8)",
    ],
    {"p": ROWS, "g": ROWS, "v": {"shape": ROWS, "values": "nonnegative"}},
    {"out": ROWS, "v": ROWS},
    attrs={"step": [100, 1]},
)


@pytest.mark.parametrize(
    "old, new, code", [("", "", 0), (") + 1e-8)", " + 1e-8))", 1), ("** step", "** 100", 1)]
)
def test_tiny_magnitudes_and_each_listed_number_are_tried(judge, old, new, code):
    faulty = ADAM | {"formula": [line.replace(old, new) for line in ADAM["formula"]]}
    assert judge([ADAM], [faulty], "--dtype", "f32", "--size", "smoke").code == code


@pytest.mark.parametrize("new, code", [("x + bias", 0), ("x", 1)])
def test_an_optional_input_is_tried_given_and_absent(judge, new, code):
    inputs = {"x": ROWS, "bias": {"shape": ["cols"], "optional": True}}
    sound, kernel = (op([f"out = -x if bias is None else {y}"], inputs) for y in ("x + bias", new))
    run = judge([sound], [kernel], "--dtype", "f16", "--size", "smoke")
    assert run.code == code, run.err
    assert {"with=bias" in case["id"] for case in run.cases} == {True, False}
    assert all("with=bias" in case["id"] for case in run.failures)
