"""Diagnosis reads a declared op's formula. No name here is one that a built-in op uses."""

import json
import shlex
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from commands.flawed_formulas import Kernels
from conftest import ROOT
from safetensors.numpy import save_file

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
GRID = ["tokens", "width"]
FACTORS = {"left": ["tokens", "depth"], "right": ["depth", "width"]}


def op(name, inputs, outputs, *formula, **more):
    extents = {extent for shape in inputs.values() for extent in shape}
    outputs = outputs if isinstance(outputs, dict) else {"out": outputs}
    described = {"name": name, "dimensions": dict.fromkeys(sorted(extents), 32), "inputs": inputs}
    return described | {"outputs": outputs, "formula": formula} | more


OPS = [
    op("total", {"terms": GRID}, ["tokens"], "out = sum(terms, -1)"),
    op("product", FACTORS, GRID, "out = left @ right"),
    op("layer", FACTORS | {"shift": ["width"]}, GRID, "out = relu(left @ right + shift)"),
    op(
        "standardise",
        {"u": GRID, "w": GRID},
        {"both": GRID, "y": GRID, "scale": {"shape": ["tokens"], "type": "f32"}},
        "both = u + w",
        "centre = mean(both, -1)",
        "scale = rsqrt(var(both, -1) + tiny)",
        "y = (both - centre) * scale",
        attrs={"tiny": 1e-5},
    ),
    op("shares", {"logits": GRID}, GRID, "out = softmax(2 * logits, -1)"),
    op(
        "attend",
        {"q": GRID, "k": ["depth", "width"], "v": ["depth", "width"]},
        GRID,
        "scores = q @ transpose(k)",
        "out = softmax(scores, -1) @ v",
    ),
    op("blend", {"u": GRID, "w": GRID}, GRID, "out = u * 0.75 - w * w"),
]


@pytest.fixture(autouse=True)
def declared(tmp_path):
    (tmp_path / "ops.json").write_text(json.dumps({"ops": OPS}))


@pytest.fixture
def verify(halfcheck, tmp_path):
    def run(name, dtype, tensors):
        save_file(tensors, tmp_path / "case", {"op": name, "dtype": dtype})
        return halfcheck("verify", "case", "--ops", "ops.json", "--json", "-")

    return run


@pytest.fixture
def stored(verify):
    def run(fault, name, dtype, **inputs):
        inputs = {key: x.astype(DTYPES[dtype]) for key, x in inputs.items()}

        def judged(which):
            results = getattr(Kernels(which, DTYPES[dtype]), name)(**inputs)
            results = results if isinstance(results, dict) else {"out": results}
            return verify(name, dtype, inputs | results)

        assert judged("none").code == 0
        (case,) = judged(fault).failures
        return case

    return run


@pytest.fixture
def command(halfcheck):
    def run(fault, name, dtype, *more):
        line = shlex.join(
            [sys.executable, str(ROOT / "tests/cli/commands/flawed_formulas.py"), fault]
        )
        options = ("--op", name, "--dtype", dtype, "--json", "-", *more)
        return halfcheck("--exec", line, "--ops", "ops.json", *options)

    return run


def normal(*shape, seed=0):
    return np.random.default_rng((seed, *shape)).standard_normal(shape)


def pair(*shape, scale=1.0, mean=0.0):
    return {"u": scale * normal(*shape) + mean, "w": scale * normal(*shape, seed=1)}


def factors(tokens, depth, width):
    return {"left": normal(tokens, depth), "right": normal(depth, width)}


ATTENDED = {"q": normal(24, 64), "k": normal(203, 64), "v": normal(203, 64, seed=1)}
STORED = [
    ("narrow_sum", "total", {"terms": normal(64, 900)}, "narrow_accumulator", "by 1 thread"),
    ("narrow_sum", "product", factors(300, 512, 200), "narrow_accumulator", "each 16 terms"),
    ("lost_tail", "product", factors(300, 131, 200), "lost_terms", "last 3 of depth=131"),
    ("lost_tail", "layer", factors(9, 131, 20) | {"shift": normal(20)}, "lost_terms", "depth=131"),
    ("lost_tail", "standardise", pair(400, 133), "lost_terms", "last 5 of width=133"),
    (
        "lost_tail",
        "attend",
        ATTENDED | {"q": normal(24, 64) / 8},
        "lost_terms",
        "last 3 of depth=203",
    ),
    ("narrow_sum", "standardise", pair(32, 768), "narrow_accumulator", "the same errors"),
    ("eps_outside", "standardise", pair(8, 256, scale=1e-3), "misplaced_eps", "after the square"),
    ("no_eps", "standardise", pair(8, 256, scale=1e-3), "misplaced_eps", "left out"),
    ("one_pass", "standardise", pair(32, 256, mean=900), "cancellation", "E[x^2] - E[x]^2"),
    ("rounded_centre", "standardise", pair(32, 256, mean=3), "rounded_step", "`centre`"),
    ("rounded_scale", "standardise", pair(32, 256), "rounded_step", "`scale`"),
    ("rounded_scores", "attend", ATTENDED, "rounded_step", "`scores`"),
    ("rounded_all", "blend", pair(16, 64), "rounded_step", "every step"),
    ("no_maximum", "shares", {"logits": 20 * normal(16, 64)}, "overflow", "no maximum"),
    ("wrong_count", "standardise", pair(32, 256), "unknown", ""),
    ("wrong_count", "standardise", pair(32, 64, scale=2e-3), "unknown", ""),
]


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    "fault, name, inputs, cause, words", STORED, ids=[f"{row[0]}-{row[1]}" for row in STORED]
)
def test_a_stored_fault_is_named(stored, fault, name, inputs, cause, words, dtype):
    case = stored(fault, name, dtype, **inputs)
    assert case["cause"] == cause, case["reason"]
    assert words in case["reason"]


def test_a_further_output_of_a_built_in_op_is_diagnosed(verify):
    grad, x = normal(520, 24).astype(np.float16), normal(520, 24, seed=1).astype(np.float16)
    g, z = grad.astype(np.float64), x.astype(np.float64)
    rstd = 1 / np.sqrt(np.mean(z * z, -1, keepdims=True) + 1e-5)
    z = z * rstd
    out = (g - z * np.mean(g * z, -1, keepdims=True)) * rstd
    results = {"out": out, "grad_weight": np.sum((g * z)[:512], 0)}
    results = {name: each.astype(np.float16) for name, each in results.items()}
    (case,) = verify("rms_norm_backward", "f16", {"grad": grad, "x": x} | results).failures
    assert case["cause"] == "lost_terms"
    assert case["reason"].startswith("grad_weight")
    assert "last 8 of rows=520" in case["reason"]


def width(run):
    return run.report["results"][0]["accumulator"]


@pytest.mark.parametrize("name", ["total", "product", "layer"])
def test_a_declared_sum_has_its_accumulator_measured(command, name):
    sound = command("none", name, "f16", "--size", "smoke")
    assert (sound.code, width(sound)["bits"]) == (0, 24)
    narrow = command("narrow_sum", name, "f16", "--size", "smoke")
    assert width(narrow)["bits"] == 11
    assert {case["cause"] for case in narrow.failures} - {"overflow"} == {"narrow_accumulator"}


@pytest.mark.parametrize("name", ["standardise", "shares", "attend"])
def test_a_declared_normalising_sum_is_measured_too(command, name):
    sound = command("none", name, "bf16", "--size", "smoke")
    assert sound.code == 0
    assert width(sound)["bits"] > 14
    narrow = command("narrow_sum", name, "bf16", "--size", "smoke")
    assert width(narrow)["bits"] <= 8
    assert {case["cause"] for case in narrow.failures} <= {"narrow_accumulator", "unknown"}


@pytest.mark.parametrize(
    "fault, name, dtype, cause",
    [
        ("rounded_scores", "attend", "f16", "rounded_step"),
        ("eps_outside", "standardise", "bf16", "misplaced_eps"),
        ("one_pass", "standardise", "f16", "cancellation"),
    ],
)
def test_no_case_of_a_command_is_misnamed(command, fault, name, dtype, cause):
    run = command(fault, name, dtype)
    causes = Counter(case["cause"] for case in run.failures)
    assert set(causes) - {"unknown"} == {cause}
    assert causes[cause] > causes["unknown"]
    # Where the formula is wrong for the probe's rows too, no width can be measured.
    assert fault == "eps_outside" or width(run)["bits"] > 14
