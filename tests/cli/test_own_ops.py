import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from conftest import ROOT

COMMAND = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/fused.py")])
MATRIX = ["rows", "cols"]
OPS = {
    "gated_linear": {
        "dimensions": {"m": 8, "n": 16, "k": 96},
        "inputs": {"a": ["m", "k"], "w": ["n", "k"], "bias": ["n"]},
        "out": ["m", "n"],
    },
    "scaled_softmax": {
        "dimensions": {"rows": 8, "cols": 200},
        "inputs": {"x": MATRIX},
        "out": MATRIX,
    },
    "gather_relu_sum": {
        "dimensions": {"vocab": 9, "cols": 200, "n": 30},
        "inputs": {
            "table": ["vocab", "cols"],
            "rows": {
                "shape": ["n"],
                "type": "index",
                "values": {"kind": "integers", "high": "vocab"},
            },
        },
        "out": ["n"],
    },
    "stored_sum": {
        "dimensions": {"rows": 500, "cols": 8},
        "inputs": {"x": MATRIX, "y": MATRIX},
        "out": ["rows"],
    },
}


@pytest.fixture
def spec(tmp_path):
    def write(op, kernel="sound", **changes):
        declared = {"name": op, "reference": COMMAND, **OPS[op], **changes}
        checks = [{"op": op, "dtypes": ["f16"], "exec": f"{COMMAND} {kernel}"}]
        (tmp_path / "spec.json").write_text(json.dumps({"ops": [declared], "checks": checks}))
        return "spec.json"

    return write


@pytest.mark.parametrize("op", OPS)
def test_a_sound_kernel_passes_and_the_bound_is_called_an_estimate(check, spec, op):
    run = check(spec(op), "--size", "standard" if op == "scaled_softmax" else "smoke")
    assert [case["id"] for case in run.failures] == []
    assert run.code == 0
    assert "estimate" in run.report["results"][0]["contract"]


@pytest.mark.parametrize(
    ("op", "fault"),
    [("scaled_softmax", "unshifted"), ("stored_sum", "stores")]
    + [(op, fault) for op in list(OPS)[:3] for fault in ("narrow", "lost", "truncating")],
)
def test_a_faulty_kernel_fails(check, spec, op, fault):
    assert check(spec(op, fault), "--size", "smoke").code == 1


def test_a_term_lost_only_from_long_sums_fails(halfcheck, check, spec):
    listed = halfcheck("list", "--cases", spec("gated_linear", "lost_when_long")).out.split()
    flags = [word for each in listed if "/ends_a/" in each for word in ("--case", each)]
    assert flags
    assert check("spec.json", *flags).code == 1


def test_a_declared_rounding_is_allowed_and_no_more(check, spec):
    assert check(spec("stored_sum", "stores", roundings=1), "--size", "smoke").code == 0
    assert check(spec("stored_sum", "lost", roundings=1), "--size", "smoke").code == 1


def test_a_failure_replays_and_verifies_without_the_checks(halfcheck, check, spec):
    run = check(spec("scaled_softmax", "unshifted"), "--size", "smoke", "--save-failures", "bad")
    assert halfcheck(*shlex.split(run.failures[0]["replay"])[1:]).code == 1
    assert halfcheck("verify", "bad", "--ops", "spec.json").code == 1
    assert halfcheck("verify", "bad").code == 2


def test_a_broken_reference_is_no_verdict(check, spec):
    run = check(spec("stored_sum", reference=f"{COMMAND} broken"), "--size", "smoke")
    assert (run.code, run.failures) == (3, [])
    assert "no reference today" in run.err


def test_shapes_follow_requires(halfcheck, spec):
    ids = halfcheck("list", spec("stored_sum", requires="cols % 8 == 0"), "--cases").out.split()
    widths = {int(each.split("cols=")[1].split(",")[0]) for each in ids}
    assert all(width % 8 == 0 for width in widths)
    assert max(widths) > 65535


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": ["rowz"]}, "did you mean 'rows'"),
        ({"inputs": {"rows": MATRIX}}, "taken"),
        ({"inputs": {"i": {"shape": ["rows"], "type": "index"}}}, "values"),
        ({"patterns": {"odd": {"z": "normal"}}}, "unknown input"),
        ({"requires": "cols > 100"}, "requires"),
        ({"refrence": "x"}, "did you mean 'reference'"),
    ],
)
def test_a_bad_declaration_is_exit_2(halfcheck, spec, changes, message):
    run = halfcheck(spec("stored_sum", **changes))
    assert run.code == 2
    assert "spec.json: ops[0]" in run.err
    assert message in run.err


@pytest.mark.parametrize(
    ("name", "size", "quoted"),
    [("spec.json", "standard", "spec.json"), ("by_reference.json", "smoke", "reference.py")],
)
def test_the_documented_examples_pass(check, monkeypatch, name, size, quoted):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    folder = ROOT / "configs/examples/own_op"
    run = check(folder / name, "--dtype", "bf16", "--size", size)
    assert run.code == 0
    judged = [each["name"] for each in run.report["results"][0]["outputs"]]
    assert judged == ["out", "residual", "rstd"]
    text = (folder / quoted).read_text().replace('  "$schema": "../../spec.schema.json",\n', "")
    assert text in (ROOT / "docs/own-ops.md").read_text()


@pytest.mark.parametrize(
    ("op", "aligned", "ragged"),
    [
        ("scaled_softmax", "cols=4096,rows=272", "cols=4097,rows=273"),
        ("gated_linear", "k=1024,m=272,n=272", "k=1025,m=273,n=273"),
    ],
)
def test_all_dimensions_are_large_together(halfcheck, spec, op, aligned, ragged):
    ids = halfcheck("list", "--cases", spec(op)).out.split()
    assert {f"{op}/f16/normal/{aligned}", f"{op}/f16/normal/{ragged}"} <= set(ids)
