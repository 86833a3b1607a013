import subprocess

import pytest
from conftest import PROGRAM

OPS = subprocess.check_output([PROGRAM, "list"], text=True).splitlines()


@pytest.mark.parametrize("op", [line.split()[0] for line in OPS])
def test_every_standard_case_passes(check, op):
    run = check("--op", op)
    assert run.code == 0, run.err
    assert {"f16", "bf16", "f32"} <= {result["dtype"] for result in run.report["results"]}
    for result in run.report["results"]:
        assert result["verdict"] == "pass"
        assert result.get("deterministic", True)
        assert result["case_counts"]["inconclusive"] == 0
        assert result["case_counts"]["skip"] == 0 or op == "cast"  # From types that CUDA lacks.


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_100"])
def test_other_architectures_with_the_least_accurate_hardware(check, arch):
    run = check("--size", "smoke", "--arch", arch, "--worst-approx", "--seed", 7)
    assert run.code == 0, run.err
    assert run.report["backend"]["arch"] == arch


def test_host_randperm(halfcheck):
    run = halfcheck("--op", "randperm", "--impl", "host", "--json", "-")
    assert run.code == 0, run.err
    assert run.report["backend"]["kind"] == "host"
    assert any("bf16/limit/n=258," in case["id"] for case in run.cases)
    assert {case["verdict"] for case in run.cases} == {"pass"}
