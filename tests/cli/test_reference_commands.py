"""Steps, statistics and several outputs, for ops that only a command defines."""

import json
import shlex
import sys

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT
from safetensors.numpy import save_file

COMMAND = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/several.py")])
MATRIX = ["rows", "cols"]
ROWS = {"dimensions": {"rows": 8, "cols": 128}}
RATIO = {"x": MATRIX, "y": {"shape": MATRIX, "values": {"kind": "uniform", "low": 1, "high": 2}}}
OPS = {
    "add_rms_norm": ROWS
    | {
        "attrs": {"eps": 1e-5},
        "inputs": {"x": MATRIX, "residual": MATRIX, "weight": ["cols"]},
        "outputs": {"out": MATRIX, "residual": MATRIX, "rstd": {"shape": ["rows"], "type": "f32"}},
    },
    "quantise": ROWS
    | {
        "inputs": {"x": MATRIX},
        "outputs": {
            "codes": {"shape": MATRIX, "type": "i8"},
            "scale": {"shape": ["rows"], "type": "f32"},
        },
    },
    "abs_gradient": ROWS | {"inputs": {"p": MATRIX, "q": MATRIX}, "out": MATRIX},
    "above_one": ROWS | {"inputs": {"x": MATRIX}, "out": MATRIX},
    "rounded_midway": ROWS | {"inputs": RATIO, "out": MATRIX},
    "is_larger": ROWS | {"inputs": RATIO, "out": MATRIX},
    "product": {
        "dimensions": {"m": 64, "k": 4096, "n": 64},
        "inputs": {"a": ["m", "k"], "b": ["k", "n"]},
        "out": ["m", "n"],
    },
}


@pytest.fixture
def declared(tmp_path):
    ops = [{"name": name, "reference": COMMAND} | op for name, op in OPS.items()]
    (tmp_path / "ops.json").write_text(json.dumps({"ops": ops}))
    return ("--ops", "ops.json")


@pytest.fixture
def run_kernel(check, declared):
    def run(op, kernel):
        flags = ("--op", op, "--dtype", "bf16", "--size", "smoke")
        return check(*declared, *flags, "--exec", f"{COMMAND} {kernel}")

    return run


@pytest.fixture
def verify(halfcheck, declared, tmp_path):
    def run(op, dtype, **tensors):
        save_file(tensors, tmp_path / "case.safetensors", {"op": op, "dtype": dtype})
        return halfcheck("verify", "case.safetensors", *declared, "--json", "-")

    return run


@pytest.mark.parametrize("op", [name for name in OPS if name != "product"])
def test_a_sound_kernel_passes(run_kernel, op):
    run = run_kernel(op, "sound")
    assert [(case["id"], case["reason"]) for case in run.failures] == []
    assert run.code == 0


@pytest.mark.parametrize(
    ("op", "kernel", "output"),
    [
        ("add_rms_norm", "bad_out", "out"),
        ("add_rms_norm", "bad_residual", "residual"),
        ("add_rms_norm", "bad_rstd", "rstd"),
        ("quantise", "bad_codes", "codes"),
        ("quantise", "bad_scale", "scale"),
        ("abs_gradient", "tie_is_negative", "out"),
        ("abs_gradient", "tie_is_large", "out"),
        ("above_one", "inclusive", "out"),
        ("rounded_midway", "truncating", "out"),
    ],
)
def test_a_faulty_kernel_fails_in_its_output(run_kernel, op, kernel, output):
    assert {case["output"] for case in run_kernel(op, kernel).failures} == {output}


@pytest.mark.parametrize(("at_tie", "code"), [(0, 0), (-0.5, 1), (0.5, 1), (100, 1), (2**-14, 1)])
def test_equal_inputs_have_one_answer(verify, at_tie, code):
    p, q = np.float16([[0.3, 1.7, -2]]), np.float16([[0.3, 1, 3]])
    assert (
        verify("abs_gradient", "f16", p=p, q=q, out=np.float16([[at_tie, 0.5, -0.5]])).code == code
    )


@pytest.mark.parametrize(("ulps", "code"), [(-1, 1), (0, 0), (1, 0), (2, 1)])
def test_a_value_beside_a_midpoint_may_round_either_way(verify, ulps, code):
    y = np.float32([[1.3]])
    x = np.float32(y.astype(float) * (1 + 2**-8))
    out = np.float32([[3 * (1 + ulps * 2**-7)]])
    run = verify("rounded_midway", "f32", x=x, y=y, out=out)
    assert (run.code, run.cases[0]["counts"]["at_steps"]) == (code, 1)


@pytest.mark.parametrize(("answer", "code"), [(2, 0), (8, 0), (5, 1), (7.9, 1)])
def test_a_comparison_in_doubt_has_two_answers_and_none_between(verify, answer, code):
    y = np.float32([[1.1]])
    assert verify("is_larger", "f32", x=3 * y, y=y, out=np.float32([[answer]])).code == code


@pytest.mark.parametrize(("half", "code"), [(62, 1), (63, 0), (64, 0), (65, 1)])
def test_a_code_at_a_tie_may_go_either_way(verify, half, code):
    x = np.array([[1.5, 3, -1]], ml_dtypes.bfloat16)
    codes, scale = np.int8([[half, 127, -42]]), np.float32([3 / 127])
    assert verify("quantise", "bf16", x=x, codes=codes, scale=scale).code == code


@pytest.mark.parametrize(
    ("kernel", "causes"), [("sound", []), ("truncating_adds", []), ("truncating", ["truncation"])]
)
def test_the_statistics_tell_a_truncating_store_from_truncating_adds(
    check, declared, kernel, causes
):
    case = ("--case", "product/f16/normal/k=4096,m=64,n=64")
    run = check(*declared, *case, "--exec", f"{COMMAND} {kernel}")
    assert (run.code, [case["cause"] for case in run.failures]) == (len(causes), causes)


def test_nan_that_has_a_weight_of_zero_may_be_skipped(verify):
    a, b = np.float16([[0, 1], [1, 1]]), np.float16([[np.nan], [2]])
    for first, second, code in [(2, np.nan, 0), (np.nan, np.nan, 0), (2, 2, 1)]:
        out = np.float16([[first], [second]])
        assert verify("product", "f16", a=a, b=b, out=out).code == code
