"""A kernel with several outputs, one in place and one quantised, on padded views."""

import json

import numpy as np
import pytest
from conftest import EMULATOR, ROOT
from safetensors.numpy import load_file, save_file

SOURCES = ROOT / "tests/cli/sources"
MATRIX = ["rows", "cols"]
FINITE = {"shape": MATRIX, "values": {"kind": "normal"}}
OP = {
    "name": "add_quantize",
    "dtypes": ["bf16"],
    "dimensions": {"rows": 16, "cols": 96},
    "inputs": {"x": FINITE, "residual": FINITE},
    "outputs": {
        "codes": {"shape": MATRIX, "type": "i8"},
        "scale": {"shape": ["rows"], "type": "f32"},
        "residual": MATRIX,
    },
    "formula": [
        "residual = x + residual",
        "scale = maximum(amax(abs(residual), -1), 1e-6) / 127",
        "codes = cast(residual / scale, i8)",
    ],
}
ARGS = ["codes", "scale", "residual", "x", "i32:cols", "i64:stride(x, 0)", "i64:stride(codes, 0)"]
OPS = ("--ops", "ops.json")


@pytest.fixture
def kernel(tmp_path):
    """Writes the op and a manifest, and gives the flags that check it."""
    (tmp_path / "ops.json").write_text(json.dumps({"ops": [OP]}))

    def write(fault):
        manifest = {
            "op": "add_quantize",
            "dtypes": ["bf16"],
            "source": str(SOURCES / "several_outputs.cu"),
            "entry": "add_quantize",
            "grid": ["rows"],
            "block": [32],
            "args": [*ARGS, f"i32:{fault}"],
        }
        (tmp_path / "k.json").write_text(json.dumps(manifest))
        return (*OPS, "--kernel", "k.json", "--size", "smoke")

    return write


def test_the_sound_kernel_passes_on_padded_views_too(check, kernel):
    run = check(*kernel(0))
    assert run.code == 0, run.err
    assert {"padded-views=1" in case["id"] for case in run.cases} == {False, True}


@pytest.mark.parametrize(
    ("fault", "output", "cause"),
    [(1, "codes", "truncation"), (2, "residual", "truncation"), (5, "scale", None)],
)
def test_a_fault_in_any_output_is_caught_and_named(check, kernel, fault, output, cause):
    run = check(*kernel(fault))
    assert run.code == 1, run.err
    named = [case for case in run.failures if case["output"] == output]
    assert named
    assert cause is None or cause in {case["cause"] for case in named}


@pytest.mark.parametrize("fault", [3, 4])
def test_a_wrong_stride_fails_just_the_padded_cases(check, kernel, fault):
    run = check(*kernel(fault))
    assert run.code == 1, run.err
    assert all("padded-views=1" in case["id"] for case in run.failures)


def test_init_finds_the_outputs_and_the_strides(halfcheck, kernel):
    kernel(0)
    run = halfcheck("init", SOURCES / "several_outputs.cu", *OPS, "--op", "add_quantize")
    assert run.code == 0, run.err
    call = "launch((int8_t*)codes, scale, residual, x, rows, cols, stride(x, 0), stride(codes, 0))"
    assert json.loads(run.out)["call"] == call


def test_launch_stores_every_output_for_verify(halfcheck, kernel, tmp_path):
    case = "add_quantize/bf16/normal/rows=16,cols=96"
    kernel(0)
    assert halfcheck("export", *OPS, "--case", case, "--out", "cases").code == 0
    (file,) = (tmp_path / "cases").glob("**/*.safetensors")
    for fault, code in [(0, 0), (2, 1)]:
        kernel(fault)
        run = halfcheck("launch", "k.json", file, *OPS, *EMULATOR, "--out", file)
        assert run.code == 0, run.err
        assert halfcheck("verify", *OPS, file).code == code


@pytest.mark.parametrize(
    ("names", "code", "unjudged"),
    [
        (["mean", "rstd"], 0, False),
        (["rstd", "mean"], 1, False),
        (["saved_mean", "saved_rstd"], 0, True),
    ],
)
def test_statistics_that_are_passed_as_scratch(halfcheck, tmp_path, names, code, unjudged):
    manifest = {
        "op": "layer_norm",
        "dtypes": ["f32"],
        "source": str(SOURCES / "training.cu"),
        "requires": "has(weight) && has(bias)",
        "scratch": dict.fromkeys(names, "f32:rows"),
        "entry": "layernorm_forward_kernel",
        "grid": ["cdiv(rows, 256)"],
        "block": [256],
        "args": ["out", *names, "x", "weight", "bias", "i32:rows", "i32:cols"],
    }
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    run = halfcheck("--kernel", "k.json", "--size", "smoke", *EMULATOR)
    assert run.code == code, run.out
    assert all(name in run.out.splitlines()[-1] for name in names) == unjudged


TO_INT4 = {"source": str(SOURCES / "several_outputs.cu"), "block": [256]}


@pytest.mark.parametrize("n", [1, 4096, 4097])
def test_a_packed_output_of_any_length(check, tmp_path, n):
    op = {
        "name": "to_int4",
        "dimensions": {"n": 4096},
        "inputs": {"x": ["n"]},
        "outputs": {"codes": {"shape": ["n"], "type": "i4"}, "x": ["n"]},
        "formula": ["codes = cast(x, i4)", "x = -x"],
    }
    manifest = TO_INT4 | {
        "op": "to_int4",
        "dtypes": ["f32"],
        "entry": "to_int4",
        "grid": ["cdiv(n, 512)"],
        "args": ["codes", "x", "i64:n"],
    }
    (tmp_path / "ops.json").write_text(json.dumps({"ops": [op]}))
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    run = check(*OPS, "--kernel", "k.json", "--case", f"to_int4/f32/normal/n={n}")
    assert run.code == 0, run.out + run.err


def test_launch_stores_int4_in_pairs(halfcheck, tmp_path):
    manifest = TO_INT4 | {
        "outputs": {"codes": {"dtype": "i4", "shape": ["x_numel"]}, "x": {}},
        "entry": "to_int4",
        "grid": [1],
        "args": ["codes", "x", "i64:x_numel"],
    }
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    save_file({"x": np.array([1, -2, 2.5, 100], np.float32)}, tmp_path / "in")
    run = halfcheck("launch", "k.json", "in", "--out", "out", *EMULATOR)
    assert run.code == 0, run.err
    assert load_file(tmp_path / "out")["codes"].tolist() == [0xE1, 0x72]
