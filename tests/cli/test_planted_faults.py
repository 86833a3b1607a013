import subprocess

import pytest
from conftest import EMULATOR, ROOT

FAULTY = ROOT / "kernels/faulty"


@pytest.mark.parametrize("manifest", sorted(FAULTY.glob("*.json")), ids=lambda path: path.stem)
def test_each_fails_in_each_dtype(check, manifest):
    run = check("--kernel", manifest)
    assert run.code == 1, run.err
    assert {result["verdict"] for result in run.report["results"]} == {"fail"}
    assert all(case["cause"] and case["reason"] for case in run.failures)


@pytest.mark.parametrize(
    ("name", "cause"), [("truncating_store", "truncation"), ("wrong_width", "out_of_bounds")]
)
def test_the_cause_is_named(check, name, cause):
    run = check("--kernel", FAULTY / f"{name}.json")
    assert {case["cause"] for case in run.failures} == {cause}


def test_a_failure_shows_its_worst_element_and_replays(halfcheck):
    run = halfcheck("--kernel", FAULTY / "half_accumulator.json", "--seed", 3, *EMULATOR)
    lines = [line.strip() for line in run.out.splitlines()]
    worst = next(line for line in lines if line.startswith("worst:"))
    replay = next(line for line in lines if line.startswith("replay:")).removeprefix("replay:")
    assert all(word in worst for word in ("out[", "expected", "got", "bits", "bound"))
    again = subprocess.run(replay, shell=True, capture_output=True, text=True, check=False)
    assert again.returncode == 1
    assert worst in again.stdout


def test_a_tolerance_overrides_the_bound(check):
    assert check("--kernel", FAULTY / "truncating_store.json", "--dtype", "f16", "--max-ulp", 1.1).code == 0
    assert check("--op", "sigmoid", "--dtype", "f16", "--max-ulp", 0.25).code == 1
