"""Files that the first release wrote or took. Later ones must read them, so never rewrite them."""

import json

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
