import json
import shlex
import sys

import jsonschema
import numpy as np
import pytest
from conftest import ROOT, TORCH_PYTHON
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

COMMAND = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/several.py")])

EXAMPLE = ROOT / "configs/examples/own_op"
(NORM,) = json.loads((EXAMPLE / "spec.json").read_text())["ops"]
MATRIX = ["rows", "cols"]
TYPICAL = "add_rms_norm/f16/normal/cols=768,rows=16"
OPTIONAL_RSTD = NORM["outputs"] | {"rstd": {"shape": ["rows"], "type": "f32", "optional": True}}


@pytest.fixture
def spec(tmp_path):
    def write(kernel="sound", op=NORM, check=None, **changes):
        declared = {key: value for key, value in (op | changes).items() if value is not None}
        fields = {"op": op["name"], "dtypes": ["f16"], "exec": f"{COMMAND} {kernel}"}
        checks = [fields | {"size": "smoke"} | (check or {})]
        (tmp_path / "spec.json").write_text(json.dumps({"ops": [declared], "checks": checks}))
        return "spec.json"

    return write


def verdicts(run):
    return {each["name"]: each["verdict"] for each in run.report["results"][0]["outputs"]}


@pytest.mark.parametrize("kernel", ["sound", "in_place", "by_name"])
def test_each_way_to_return_outputs_passes(check, spec, kernel):
    run = check(spec(kernel))
    assert run.code == 0
    assert verdicts(run) == {"out": "pass", "residual": "pass", "rstd": "pass"}
    assert "estimate" not in run.report["results"][0]["contract"]


@pytest.mark.parametrize("output", ["out", "residual", "rstd"])
def test_a_failure_names_its_output_in_every_report(check, spec, tmp_path, output):
    files = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    run = check(spec(f"bad_{output}"), "--case", TYPICAL, *files)
    assert run.code == 1
    assert [name for name, verdict in verdicts(run).items() if verdict == "fail"] == [output]
    assert [case["output"] for case in run.failures] == [output]
    for text in (run.err, *((tmp_path / name).read_text() for name in files[1::2])):
        assert f"{output}[" in text
    jsonschema.validate(run.report, json.loads((ROOT / "configs/report.schema.json").read_text()))


def test_a_second_wrong_output_is_named_too(check, spec):
    assert "also wrong: out" in check(spec("bad_out_and_rstd"), "--case", TYPICAL).err


def test_only_an_optional_output_may_be_left_out(check, spec):
    run = check(spec("no_rstd"), "--case", TYPICAL)
    assert [case["cause"] for case in run.failures] == ["bad_answer"]
    assert "'rstd'" in run.failures[0]["reason"]
    run = check(spec("no_rstd", outputs=OPTIONAL_RSTD))
    assert (run.code, list(verdicts(run))) == (0, ["out", "residual"])
    assert check(spec("bad_rstd", outputs=OPTIONAL_RSTD)).code == 1


def test_a_misnamed_result_is_exit_2(check, spec):
    run = check(spec("misnamed"), "--case", TYPICAL)
    assert run.code == 2
    assert "no output 'inv_rms'" in run.err


def test_an_output_that_no_case_decides_is_no_pass(check, spec):
    formula = [*NORM["formula"], "rstd = rstd * 0 + (sum(x, -1) * 1e9 + 1e-3) - sum(x, -1) * 1e9"]
    run = check(spec("no_rstd", formula=formula, outputs=OPTIONAL_RSTD), "--case", TYPICAL)
    assert run.code == 0
    run = check(spec("sound", formula=formula, outputs=OPTIONAL_RSTD), "--case", TYPICAL)
    assert (run.code, run.report["results"][0]["verdict"]) == (4, "inconclusive")
    assert "no case could decide rstd" in run.err


def test_narrow_types_go_both_ways(check, spec):
    codes = {"shape": MATRIX, "type": "e2m1"}
    scale = {"shape": ["rows"], "type": "e8m0"}
    op = {
        "name": "dequantise",
        "dimensions": {"rows": 8, "cols": 64},
        "inputs": {"codes": codes, "scale": scale, "offsets": {"shape": MATRIX, "type": "i4"}},
        "outputs": {"out": {"shape": MATRIX, "type": "f32"}, "flipped": codes, "copy": scale},
        "formula": ["out = codes * scale[:, None] + offsets", "flipped = -codes", "copy = scale"],
    }
    shapes = {"shapes": [{"rows": 8, "cols": 64}, {"rows": 3, "cols": 7}]}
    assert check(spec("sound", op, shapes)).code == 0
    run = check(spec("unflipped", op, shapes))
    assert verdicts(run) == {"out": "pass", "flipped": "fail", "copy": "pass"}


def test_exported_files_need_every_output(halfcheck, spec, tmp_path):
    told = halfcheck("export", spec(), "--case", TYPICAL, "--out", "cases").out
    assert "'out', 'residual.after', 'rstd'" in told
    command = shlex.split(told.splitlines()[-1])[1:]
    (path,) = (tmp_path / "cases").iterdir()
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    inputs = {name: tensor.copy() for name, tensor in load_file(path).items()}
    total = inputs["x"].astype(float) + inputs["residual"]
    rstd = (np.mean(total**2, -1) + 1e-5) ** -0.5
    results = {
        "out": (total * rstd[:, None] * inputs["weight"]).astype(np.float16),
        "residual.after": total.astype(np.float16),
        "rstd": rstd.astype(np.float32),
    }

    def verify(tensors):
        save_file(inputs | tensors, path, metadata)
        return halfcheck(*command, "--json", "-")

    assert verify(results).code == 0
    for name in results:
        run = verify({key: tensor for key, tensor in results.items() if key != name})
        assert (run.code, run.cases[0]["verdict"]) == (4, "skip")
        assert f"no '{name}' to judge" in run.err
        (failure,) = verify(results | {name: results[name] * 2}).failures
        assert failure["output"] == name.removesuffix(".after")
    verify({"rstd": results["rstd"]})
    assert halfcheck("export", "spec.json", "--case", TYPICAL, "--out", "cases").code == 2


def test_a_saved_failure_holds_every_output(halfcheck, check, spec):
    saved = check(spec("bad_residual"), "--case", TYPICAL, "--save-failures", "bad")
    run = halfcheck("verify", "bad", "--ops", "spec.json", "--json", "-")
    assert verdicts(run) == verdicts(saved) == {"out": "pass", "residual": "fail", "rstd": "pass"}


def test_shards_merge_into_the_whole_runs_outputs(halfcheck, check, spec, tmp_path):
    whole = check(spec("bad_rstd")).report["results"][0]
    for index in (1, 2):
        (tmp_path / f"{index}.json").write_text(check("spec.json", "--shard", f"{index}/2").out)
    merged = halfcheck("merge", "1.json", "2.json", "--json", "-").report["results"][0]
    assert merged["outputs"] == whole["outputs"]
    assert [case["outputs"] for case in merged["cases"]] == [
        case["outputs"] for case in whole["cases"]
    ]


@pytest.mark.parametrize(
    ("kernel", "cause"), [("coarse_rstd", "accuracy_loss"), ("no_rstd", "vanished")]
)
def test_a_baseline_holds_each_output(check, spec, tmp_path, kernel, cause):
    shape = ("--case", "add_rms_norm/f16/normal/cols=768,rows=200")
    (tmp_path / "before.json").write_text(check(spec(outputs=OPTIONAL_RSTD), *shape).out)
    assert check("spec.json", *shape, "--baseline", "before.json").code == 0
    assert check(spec(kernel, outputs=OPTIONAL_RSTD), *shape).code == 0
    (failure,) = check("spec.json", *shape, "--baseline", "before.json").failures
    assert (failure["cause"], failure["output"]) == (cause, "rstd")


def test_a_known_failure_of_one_output_hides_no_other(check, spec, tmp_path):
    only_out = {"known_failure": {"reason": "ticket 7", "outputs": ["out"]}}
    before = check(spec("bad_out", check=only_out), "--case", TYPICAL)
    assert before.code == 0
    assert check(spec("bad_out_and_rstd", check=only_out), "--case", TYPICAL).code == 1
    (tmp_path / "before.json").write_text(before.out)
    spec("bad_out_and_rstd", check={"known_failure": "ticket 7"})
    run = check("spec.json", "--case", TYPICAL, "--baseline", "before.json")
    assert run.code == 1
    assert "rstd passed in the baseline" in run.err


def test_unread_scratch_is_named_in_the_closing_line(halfcheck, check, spec, tmp_path):
    manifest = json.loads((EXAMPLE / "add_rms_norm.json").read_text())
    manifest |= {"source": str(EXAMPLE / manifest["source"])}
    manifest |= {"scratch": {"rstd": "f32:rows"}}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    two = spec(outputs={"out": MATRIX, "residual": MATRIX})
    run = check(two, "--kernel", "k.json", "--case", TYPICAL)
    assert (run.code, run.report["results"][0]["unjudged_scratch"]) == (0, ["rstd"])
    (tmp_path / "report.json").write_text(run.out)
    for text in (run.err, halfcheck("merge", "report.json").out):
        assert "unjudged" in text.splitlines()[-1]
        assert "rstd" in text.splitlines()[-1]


def test_a_declared_op_hides_a_built_in_one(halfcheck, spec):
    explained = halfcheck("explain", "softmax", "--ops", spec(op=NORM | {"name": "softmax"}))
    assert "residual" in explained.out
    assert halfcheck("--ops", "spec.json", "--op", "softmax", "--backend", "emulator").code == 4


@pytest.mark.parametrize(
    ("changes", "messages"),
    [
        ({"formula": ["rstd = 1", "out = x @ weight[:5]"]}, ["line 2, column", "[16, 768]"]),
        ({"formula": ["out = x +"]}, ["line 1, column 10"]),
        ({"formula": ["out = x", "residual = x"]}, ["output 'rstd'"]),
        (
            {
                "attrs": {"eps": 1e-5, "on": False},
                "formula": [*NORM["formula"], "out = x[1:] if on else x"],
            },
            ["line 5", "[15, 768]"],
        ),
        ({"formula": None}, ["'formula' or 'reference'"]),
        ({"reference": "true"}, ["'formula' or 'reference'"]),
        ({"roundings": 1}, ["cast"]),
        ({"out": MATRIX}, ["'outputs' or 'out'"]),
        ({"outputs": {}}, ["at least one"]),
        ({"outputs": {"eps": MATRIX}}, ["taken"]),
        ({"outputs": {"residual": ["rows"]}}, ["in place", "f32[16]"]),
        ({"outputs": {"out": {"shape": MATRIX, "type": "e4m4"}}}, ["did you mean 'e4m3'"]),
        ({"outputs": {"out": {"shape": MATRIX, "type": "f64"}}}, ["f32 or narrower"]),
        ({"outputs": {"out": {"shape": MATRIX, "optional": True}}}, ["first output"]),
    ],
)
def test_a_mistake_is_exit_2_when_the_spec_is_read(halfcheck, spec, changes, messages):
    run = halfcheck("list", spec(**changes))
    assert run.code == 2
    assert [part for part in ["spec.json: ops[0]", *messages] if part not in run.err] == []


TORCH_FUNCTION = """
import torch
from torch_adapter import serve

def shuffle(codes, offsets, scale):
    assert (codes.dtype, offsets.dtype) == (torch.float4_e2m1fn_x2, torch.uint8)
    first = (offsets & 15).to(torch.int8)
    codes.view(torch.uint8).bitwise_xor_(0x88)
    return first, scale

serve({"shuffle": shuffle}, "cpu")
"""


def test_pytorch_gets_4_bit_types_in_pairs(check, spec, tmp_path):
    codes = {"shape": MATRIX, "type": "e2m1"}
    scale = {"shape": ["rows"], "type": "e8m0"}
    op = {
        "name": "shuffle",
        "dimensions": {"rows": 8, "cols": 64},
        "requires": "cols % 2 == 0",
        "inputs": {"codes": codes, "offsets": {"shape": MATRIX, "type": "u4"}, "scale": scale},
        "outputs": {
            "first": {"shape": ["rows", "cols / 2"], "type": "i8"},
            "codes": MATRIX,
            "copy": scale,
        },
        "formula": ["first = offsets[:, ::2]", "codes = -codes", "copy = scale"],
    }
    (tmp_path / "function.py").write_text(TORCH_FUNCTION)
    run = check(spec(op=op, check={"exec": shlex.join([TORCH_PYTHON, "function.py"])}))
    assert (run.code, set(verdicts(run).values())) == (0, {"pass"})
