"""Files that the first release wrote or took. Later ones must read them, so never rewrite them."""

import json
import os
import shlex
import sys
from pathlib import Path

import jsonschema
from conftest import ROOT

FOLDER = ROOT / "tests/cli/version_1"
STORED = json.loads((FOLDER / "report.json").read_text())


def assert_holds(new, old):
    """Keys may be added, but nothing may be lost or changed."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


def test_a_report_is_read_whole(halfcheck):
    jsonschema.validate(STORED, json.loads((ROOT / "configs/report.schema.json").read_text()))
    run = halfcheck("merge", FOLDER / "report.json", "--json", "-")
    assert run.code == 1
    assert_holds(run.report, STORED)


def test_a_spec_and_its_manifest_mean_what_they_meant(halfcheck):
    def meaning(report):
        keys = ("op", "dtype", "subject", "seed", "verdict", "known_failure", "deterministic")
        rows = [{key: row[key] for key in keys if key in row} for row in report["results"]]
        return [report["backend"]["arch"], rows]

    run = halfcheck(FOLDER / "spec.json", "--json", "-")
    assert run.code == 1
    assert_holds(meaning(run.report), meaning(STORED))
    settings = {case["id"].split("/")[-1] for case in run.cases}
    assert "rows=4,cols=300" in settings
    assert all("incx=2" in case["id"] for case in run.report["results"][2]["cases"])


def test_a_case_file_is_judged_whole(halfcheck):
    (case,) = halfcheck("verify", FOLDER / "case.safetensors", "--json", "-").failures
    assert (case["cause"], case["counts"]["elements"]) == ("narrow_accumulator", 128)


def test_a_baseline_gates_by_its_own_cases(check):
    """The baseline is of short rows, which this command sums exactly. Long rows err far more."""

    def run(mode):
        command = shlex.join(
            [sys.executable, str(FOLDER.with_name("commands") / "summing.py"), mode]
        )
        shapes = ("--shape", "rows=64,cols=300", "--shape", "rows=4,cols=50000")
        flags = ("--op", "sum", "--dtype", "f32", "--exec", command, *shapes)
        return check(*flags, "--baseline", FOLDER / "baseline.report.json")

    (before,) = json.loads((FOLDER / "baseline.report.json").read_text())["results"]
    unchanged = run("exact_if_short")
    assert unchanged.code == 0
    assert unchanged.report["results"][0]["max_ulp"] > 100 * before["max_ulp"]
    worse = run("serial")
    assert (worse.code, {case["cause"] for case in worse.failures}) == (1, {"accuracy_loss"})
    assert {case["id"] for case in worse.failures} <= {case["id"] for case in before["cases"]}


def test_a_baseline_with_failures_finds_no_change(halfcheck):
    alone = halfcheck(FOLDER / "spec.json", "--json", "-")
    gated = halfcheck(FOLDER / "spec.json", "--json", "-", "--baseline", FOLDER / "report.json")
    assert gated.report["results"] == alone.report["results"]


def test_an_op_with_a_reference_command_meets_its_baseline(check, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    folder = FOLDER / "own_op"
    flags = ("--size", "smoke", "--dtype", "f16", "--baseline", folder / "baseline.report.json")
    run = check(folder / "spec.json", *flags)
    assert (run.code, run.report["baseline"]) == (0, str(folder / "baseline.report.json"))


def test_a_baseline_from_before_an_op_had_further_outputs_still_holds(check):
    flags = ("--op", "layer_norm", "--size", "smoke", "--dtype", "f16")
    assert check(*flags, "--baseline", FOLDER / "layer_norm.report.json").code == 0
