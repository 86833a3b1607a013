"""PyTorch and Triton on the emulator, under `halfcheck run` and `--exec`."""

import os
import shlex
from pathlib import Path

import pytest
from conftest import NVCC, ROOT, TORCH_PYTHON
from junitparser import JUnitXml

EXAMPLES = ROOT / "configs/examples/triton"
SUITE = ROOT / "tests/cli/commands/emulated_suite.py"


def line_with(path, text):
    return next(i for i, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def wrapper(path):
    return "--exec", shlex.join([TORCH_PYTHON, str(path)])


def test_under_pytest_just_the_faulty_tests_fail(halfcheck, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(TORCH_PYTHON).parent}:{os.environ['PATH']}")  # For ninja.
    monkeypatch.setenv("CUDA_HOME", str(NVCC.parents[1]))
    flags = ("--noconftest", "-p", "no:cacheprovider", "--junitxml", "suite.xml")
    run = halfcheck("run", "--json", "-", "--", TORCH_PYTHON, "-m", "pytest", *flags, SUITE)
    tests = list(next(iter(JUnitXml.fromfile(str(tmp_path / "suite.xml")))))
    assert len(tests) == SUITE.read_text().count("def test_")
    for test in tests:
        assert test.is_passed == ("fails_by" not in test.name), run.err
        assert test.is_passed or "halfcheck: " in test.result[0].message, run.err
    causes = sorted(case["cause"] for case in run.failures)
    assert causes == ["error", "out_of_bounds", "out_of_bounds", "unwritten_global"]
    assert f"emulated_suite.py:{line_with(SUITE, '# load')} " in run.failures[1]["reason"]
    assert run.code == 1
    assert "ran on the CPU" in run.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("op", "arch"),
    [("softmax", "sm_90"), ("rms_norm", "sm_90"), ("matmul", "sm_80"), ("matmul", "sm_90")],
)
def test_triton_examples_pass(check, op, arch):
    flags = ("--op", op, "--dtype", "bf16", "--arch", arch, "--size", "smoke")
    run = check(*wrapper(EXAMPLES / f"{op}.py"), *flags)
    assert run.code == 0, run.err
    assert (run.report["backend"]["kind"], run.report["backend"]["arch"]) == ("emulator", arch)


def test_a_wrapper_s_failures_are_traced_to_their_lines(check, tmp_path):
    text = (EXAMPLES / "rms_norm.py").read_text()
    text = text.replace("tl.zeros((BLOCK,), tl.float32)", "tl.zeros((BLOCK,), tl.bfloat16)")
    text = text.replace("+= values * values", "+= (values * values).to(tl.bfloat16)")
    text = text.replace("weight + lanes, mask=lanes < cols", "weight + lanes")
    path = tmp_path / "faulty.py"
    path.write_text(text.replace("BLOCK=1024", "BLOCK=8"))
    cases = [f"--case=rms_norm/bf16/normal/rows=4,cols={cols}" for cols in (33, 8192)]
    stray, narrow = check(*wrapper(path), *cases).cases
    assert stray["cause"] == "out_of_bounds"
    assert f"faulty.py:{line_with(path, 'weight + lanes')} " in stray["reason"]
    assert narrow["cause"] == "narrow_accumulator"
    assert "faulty.py:" in narrow["trace"][0]
