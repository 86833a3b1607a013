import ctypes
import json
import os
import pty
import subprocess
from pathlib import Path

import jsonschema
import pytest
from conftest import EMULATOR, PROGRAM, ROOT, strict_json

SPEC_SCHEMA = json.loads((ROOT / "configs/spec.schema.json").read_text())
SMOKE = ("--op", "dot", "--dtype", "f16", "--size", "smoke")


def test_the_main_job(halfcheck, tmp_path):
    run = halfcheck("--op", "embedding_bag", "--dtype", "torch.BFloat16", "--json", "r", *EMULATOR)
    assert run.code == 0
    assert run.out.splitlines()[1].split()[:3] == ["embedding_bag", "bf16", "builtin"]
    assert "emulator as sm_90, not on a GPU" in run.out.splitlines()[-1]
    report = strict_json((tmp_path / "r").read_text())
    assert (report["schema_version"], report["verdict"]) == (1, "pass")
    assert (report["backend"]["kind"], report["backend"]["arch"]) == ("emulator", "sm_90")
    for case in report["results"][0]["cases"]:
        assert case["error_over_bound"] <= 1
        assert case["max_ulp"] >= 0 <= case["max_rel_error"]


def test_results_do_not_depend_on_the_thread_count(check):
    arguments = ("--op", "embedding_backward", "--dtype", "f16")
    one_core = {min(os.sched_getaffinity(0))}
    alone = check(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert alone.cases == check(*arguments).cases


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "embeding_bag"], "did you mean 'embedding_bag'"),
        (["--dtype", "bf61"], "did you mean 'bf16'"),
        (["--dtyp", "f16"], "did you mean '--dtype'"),
        (["--op", ""], "--op"),
        (["--backend", "gpu"], "cuda"),
        (["--arch", "sm_91"], "sm_90"),
        (["--attr", "mode=sum", "--attr", "MODE=max"], "mode is given twice"),
        (["launch", "k", "in", "--out", "o", "--attr", "a=1", "--attr", "a=1"], "given twice"),
        (["--op", "dot", "--shape", "incx=2", "--attr", "incx=3"], "both --shape and --attr"),
        (["--op", "dot", "--shape", ","], "empty"),
        (["--impl", "cublas", "--cublas", "compute=16f,compute=32f"], "given twice"),
        (["--min-judged", "50"], "0 to 1"),
        (["--seed", "-1"], "--seed"),
        (["--op", "dot", "--shape", "m=4"], "did you mean 'n'"),
        (["--op", "dot", "--shape", "n=1.5"], "integer"),
        (["--op", "dot", "--shape", "n=99999999999999"], "GiB"),
        (["--case", "dot/f16/onez/n=1"], "did you mean 'ones'"),
        (["--op", "dot", "--impl", "cublas", "--dtype", "f16", "--attr", "out_dtype=f32"], "bf16"),
        (["lst"], "did you mean 'list'"),
        (["missing.json"], "missing.json: No such file"),
        (["--op", "\x1b[2Jdot"], "\\x1b[2J"),
    ],
)
def test_bad_flags(halfcheck, arguments, message):
    run = halfcheck(*arguments)
    assert run.code == 2
    assert message in run.err


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ([{"op": "dot", "dtype": ["f16"]}], "s.json: checks[0]: unknown key 'dtype'; did you mean"),
        ([{"op": "dot"}, {"op": "dto"}], "s.json: checks[1].op: unknown op 'dto'; did you mean"),
        ([{"op": "dot", "dtypes": "f16"}], "checks[0].dtypes: expected an array"),
        ([{"op": "dot", "attrs": {"inc_x": 2}}], "did you mean 'incx'"),
        ([{"op": "dot", "attrs": {"incx": 0}}], "checks[0]: incx and incy must be at least 1"),
        ([{"op": "dot", "tolerance": {"max_ulp": -1}}], "checks[0].tolerance.max_ulp"),
        ([{"op": "embedding_bag", "attrs": {"mode": "men"}}], "did you mean 'mean'"),
        ([], "nothing would be checked"),
    ],
)
def test_bad_specs(check, tmp_path, checks, message):
    (tmp_path / "s.json").write_text(json.dumps({"checks": checks}))
    run = check("s.json")
    assert run.code == 2
    assert message in run.err


def test_a_spec_as_windows_saves_it(check, tmp_path):
    spec = {"checks": [{"op": "Dot", "dtypes": ["FP16"], "shapes": [{"n": 99}]}], "seed": 4}
    (tmp_path / "s.json").write_text(json.dumps(spec, indent=1), "utf-8-sig", newline="\r\n")
    flags = ("--op", "dot", "--dtype", "f16", "--shape", "n=99", "--seed", 4)
    assert check("s.json").cases == check(*flags).cases


@pytest.mark.parametrize("spec", sorted((ROOT / "configs/specs").glob("*.json")), ids=str)
def test_shipped_specs(check, spec):
    jsonschema.validate(json.loads(spec.read_text()), SPEC_SCHEMA)
    run = check(spec, "--size", "smoke")
    assert run.code == (4 if "cublas" in spec.read_text() else 0), run.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["--op", "dot", "--impl", "cublas"],
        ["--op", "dot", "--dtype", "f16,e2m1"],
        ["--op", "dot,randperm", "--impl", "host"],
        ["--case", "sigmoid/f16/normal/n=8", "--atol", "10"],
    ],
)
def test_what_was_named_and_not_judged_is_no_pass(check, arguments):
    run = check(*arguments, "--size", "smoke")
    assert run.code == 4
    assert run.report["verdict"] != "pass"
    assert "nothing was judged" in run.report["reason"]


def test_no_gpu_is_exit_3_and_replaces_an_older_report(halfcheck, tmp_path):
    assert halfcheck(*SMOKE, *EMULATOR, "--json", "r").code == 0
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert halfcheck(*SMOKE, "--backend", "cuda", "--json", "r", env=hidden).code == 3
    assert strict_json((tmp_path / "r").read_text())["verdict"] == "skip"


def has_driver_or_gpu():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return any(Path("/dev").glob("nvidia*"))


@pytest.mark.skipif(has_driver_or_gpu(), reason="this machine has an NVIDIA driver or GPU")
@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"])
def test_a_job_that_was_given_a_gpu_does_not_fall_back_to_the_emulator(halfcheck, variable):
    plain = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    for value in ("0", "2,3", "GPU-8932f937-d72c-4106", "MIG-4f1e", "nvidia.com/gpu=1"):
        run = halfcheck(*SMOKE, env=plain | {variable: value})
        assert (run.code, variable in run.err, "--backend emulator" in run.err) == (3, True, True)
    assert halfcheck(*SMOKE, *EMULATOR, env=plain | {variable: "0"}).code == 0
    for value in ("", "all", "none", "void", "-1", "NoDevFiles"):
        assert halfcheck(*SMOKE, env=plain | {variable: value}).code == 0
    assert "--backend emulator" in halfcheck(*SMOKE, "--backend", "cuda").err


def test_the_flag_the_schema_and_completion_have_the_same_architectures(halfcheck):
    names = halfcheck("--complete", "--arch", "").out.split()
    assert names == SPEC_SCHEMA["properties"]["arch"]["enum"]
    assert {"sm_75", "sm_86", "sm_120"} < set(names)
    for name in names:
        run = halfcheck(*SMOKE, *EMULATOR, "--arch", name, "--json", "-")
        assert run.report["backend"]["arch"] == name
        assert run.code == 0 or name == "sm_75"  # The built-in kernels need sm_80.


@pytest.mark.parametrize("arguments", [(*SMOKE, *EMULATOR), ("list",), ("explain", "dot")])
def test_output_to_a_full_disk_is_exit_3(arguments):
    with open("/dev/full", "w") as full:
        assert subprocess.run([PROGRAM, *arguments], stdout=full, check=False).returncode == 3


@pytest.mark.parametrize("path", ["no/such/folder/r.json", ".", "/dev/full"])
def test_a_report_that_cannot_be_written(halfcheck, path):
    run = halfcheck(*SMOKE, "--json", path, *EMULATOR)
    assert run.code == 3
    assert "cannot write" in run.err


def test_list_explain_and_doctor(halfcheck, check):
    ids = halfcheck("list", "--cases", *SMOKE).out.split()
    assert ids == [case["id"] for case in check(*SMOKE).cases]
    assert "padding_idx=null" in halfcheck("explain", "embedding_bag").out
    doctor = halfcheck("doctor")
    assert (doctor.code, "kernels run on" in doctor.out) == (0, True)


def test_a_terminal_gets_a_bar_and_a_log_does_not(halfcheck):
    arguments = ("--op", "embedding_bag", "--dtype", "f16", *EMULATOR)
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    command = [PROGRAM, *arguments]
    subprocess.run(command, stdout=terminal, stderr=terminal, env=environment, check=True)
    shown = os.read(reader, 4000).decode()
    assert "\r[" in shown
    assert "\x1b[3" not in shown
    logged = halfcheck(*arguments)
    assert not {"\r", "\x1b"} & set(logged.out + logged.err)
