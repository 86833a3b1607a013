import json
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
    ("name", "cause", "side_effects"),
    [
        ("truncating_store", "truncation", set()),
        ("wrong_width", "out_of_bounds", set()),
        ("half_accumulator", "narrow_accumulator", {"overflow", "unknown"}),
        ("half_mma", "narrow_accumulator", {"overflow", "unknown"}),
        ("dropped_tail", "lost_terms", {"special_value", "unknown"}),
    ],
)
def test_the_cause_is_named(check, name, cause, side_effects):
    causes = [case["cause"] for case in check("--kernel", FAULTY / f"{name}.json").failures]
    assert set(causes) - side_effects == {cause}
    assert causes.count(cause) > len(causes) / 2


def test_the_accumulator_is_measured_on_a_pass_and_on_a_failure(check):
    def bits(*arguments):
        results = check(*arguments, "--dtype", "f16,bf16").report["results"]
        return [result["accumulator"]["bits"] for result in results]

    assert bits("--op", "dot,embedding_bag,index_add") == [24] * 6
    assert bits("--kernel", FAULTY / "half_accumulator.json") == [11, 8]
    assert "accumulator" not in check("--op", "embedding").report["results"][0]


def test_a_declared_accumulator_passes(check):
    arguments = ("--kernel", FAULTY / "half_accumulator.json", "--dtype", "f16", "--contract")
    assert check(*arguments, "accumulator=f16").code == 0
    assert check(*arguments, "tf32,flush_to_zero").code == 1


def test_a_failure_is_shrunk_and_saved(check, tmp_path):
    case = "embedding_bag/bf16/ones/vocab=4000,dim=1,n=4000,bags=1,mode=sum"
    run = check(
        "--kernel", FAULTY / "half_accumulator.json", "--case", case, "--save-failures", "f"
    )
    (failure,) = run.failures
    assert "vocab=1,dim=1,n=258,bags=1" in failure["smallest_failing"]
    assert (tmp_path / failure["saved_as"]).stat().st_size > 8000


@pytest.mark.parametrize(("change", "code"), [({"requires": "n == 0"}, 4), ({"block": [None]}, 2)])
def test_a_kernel_that_never_ran_is_no_pass(check, tmp_path, change, code):
    manifest = json.loads((FAULTY / "dropped_tail.json").read_text())
    manifest |= {"source": str(FAULTY / manifest["source"]), **change}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    assert check("--kernel", "k.json", "--size", "smoke").code == code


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
    assert (
        check("--kernel", FAULTY / "truncating_store.json", "--dtype", "f16", "--max-ulp", 1.1).code
        == 0
    )
    assert check("--op", "sigmoid", "--dtype", "f16", "--max-ulp", 0.25).code == 1
