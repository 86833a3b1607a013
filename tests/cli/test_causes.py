"""A failure gets its right cause or none, from a command and from one stored output alike."""

import json
import re
import shlex
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from commands.flawed import Kernels
from conftest import ROOT
from safetensors.numpy import save_file

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
NARROW = "narrow_accumulator"


@pytest.fixture
def flawed(halfcheck):
    def run(fault, op, dtype, *more):
        command = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/flawed.py"), fault])
        return halfcheck("--exec", command, "--op", op, "--dtype", dtype, "--json", "-", *more)

    return run


@pytest.fixture
def stored(halfcheck, tmp_path):
    def verify(fault, op, dtype, **inputs):
        inputs = {name: x.astype(DTYPES[dtype]) for name, x in inputs.items()}
        out = getattr(Kernels(fault, DTYPES[dtype]), op)(**inputs)
        save_file(inputs | {"out": out}, tmp_path / "case", {"op": op, "dtype": dtype})
        (case,) = halfcheck("verify", "case", "--json", "-").failures
        return case

    return verify


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def width(run):
    return run.report["results"][0].get("accumulator")


@pytest.mark.parametrize(
    "fault, op, dtype, cause",
    [
        ("lost_tail", "softmax", "f16", "lost_terms"),
        ("narrow_sum", "softmax", "bf16", NARROW),
        ("truncating_store", "rms_norm", "f16", "truncation"),
        ("flushed_inputs", "rms_norm", "f16", "flush_to_zero"),
        ("wrong_count", "rms_norm", "bf16", "unknown"),
        ("narrow_scale", "rms_norm", "bf16", "rounded_step"),
        ("rounded_twice", "rms_norm", "bf16", "unknown"),
    ],
)
def test_no_case_of_a_command_is_misnamed(flawed, fault, op, dtype, cause):
    run = flawed(fault, op, dtype)
    causes = Counter(case["cause"] for case in run.failures)
    assert set(causes) - {"unknown"} == {cause} - {"unknown"}
    assert causes[cause] > 0.8 * causes.total()
    if cause == NARROW:
        assert width(run)["bits"] == 8
    else:
        assert width(run) is None or width(run)["bits"] > 11


def test_the_width_of_a_sound_norm_is_far_above_f16s(flawed):
    assert 18 <= width(flawed("none", "rms_norm", "f16", "--size", "smoke"))["bits"] <= 24
    assert width(flawed("none", "rms_norm", "f32", "--size", "smoke")) is None


def test_the_row_has_the_narrowest_width_of_any_failure(flawed):
    assert width(flawed("long_partials", "sum", "f16"))["bits"] < 16


def test_a_tolerance_that_sound_kernels_miss(flawed):
    run = flawed("none", "sum", "bf16", "--max-ulp", "0.25", "--size", "smoke")
    assert {case["cause"] for case in run.failures} == {"tight_tolerance"}


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("op", ["sum", "softmax", "rms_norm"])
@pytest.mark.parametrize(
    "fault, cause",
    [("narrow_sum", NARROW), ("truncating_store", "truncation"), ("lost_tail", "lost_terms")],
)
def test_stored_rows_of_one_sign(stored, fault, cause, op, dtype):
    x = abs(normal(64, 1031 if fault == "lost_tail" else 2048))
    assert stored(fault, op, dtype, x=x)["cause"] == cause


def test_a_stored_norm_with_a_wrong_count_is_unknown(stored):
    assert stored("wrong_count", "rms_norm", "bf16", x=normal(64, 512))["cause"] == "unknown"


def test_the_step_that_is_rounded_is_named(stored):
    case = stored("narrow_scale", "rms_norm", "bf16", x=normal(64, 512))
    assert case["cause"] == "rounded_step"
    assert "rounding `rstd` to bf16" in case["reason"]


def test_an_overflow_that_a_root_hides(stored):
    x = 100 * normal(4, 64)
    assert stored("overflowing_sum", "rms_norm", "f16", x=x)["cause"] == "overflow"


@pytest.mark.parametrize(
    "fault, dtype, scale, cause, choice",
    [
        ("flushed_inputs", "f16", 1e-4, "flush_to_zero", "flush_to_zero"),
        ("tf32", "f32", 1, "narrow_operands", "tf32"),
    ],
)
def test_the_contract_that_would_pass_is_named(stored, fault, dtype, scale, cause, choice):
    case = stored(fault, "matmul", dtype, a=scale * normal(16, 64), b=normal(64, 24))
    assert case["cause"] == cause
    assert case["reason"].endswith(f"it passes with --contract {choice}")


def test_a_stalled_matmul(stored):
    a, b = abs(normal(16, 16384)), abs(normal(16384, 8))
    assert stored("narrow_sum", "matmul", "bf16", a=a, b=b)["cause"] == NARROW


@pytest.mark.parametrize(
    "fault, cause",
    [("narrow_sum", NARROW), ("truncating_store", "truncation"), ("wrong_factor", "unknown")],
)
def test_a_large_matmul_is_explained_from_a_part(stored, fault, cause):
    assert stored(fault, "matmul", "bf16", a=normal(300, 512), b=normal(512, 200))["cause"] == cause


def test_a_spec_takes_the_documented_causes_and_no_others(halfcheck, tmp_path):
    def run(causes):
        check = {"op": "sum", "known_failure": {"reason": "why", "causes": causes}}
        (tmp_path / "spec.json").write_text(json.dumps({"checks": [check]}))
        return halfcheck("spec.json", "--impl", "host", "--size", "smoke", "--dtype", "f16")

    table = (ROOT / "docs/diagnosis.md").read_text().split("## Causes")[1].split("\n## ")[0]
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.M)))
    assert len(documented) > 20
    assert "unknown cause" not in run(documented).err
    misspelt = run(["truncaton"])
    assert misspelt.code == 2
    assert "did you mean 'truncation'" in misspelt.err
