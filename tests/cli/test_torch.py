import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from conftest import TORCH_PYTHON as PYTHON

SOUND_ON_CPU = "dot,matmul,mean,var,cumsum,softmax,layer_norm,rms_norm,sigmoid,tanh,exp,log"

# PyTorch rounds on the way in these, so they are checked as it runs them, and not in f64.
FUSED = (
    "add_rms_norm,topk_softmax,quantize_per_token,quantize_per_group,mxfp8_quantize,"
    "nvfp4_quantize,mxfp8_matmul,nvfp4_matmul"
)


def command(script, *arguments):
    return "--exec", shlex.join([PYTHON, str(ROOT / script), *arguments])


ADAPTER = command("scripts/torch_adapter.py", "--device", "cpu")


def test_every_reference_agrees_with_pytorch_in_f64(check, halfcheck):
    ops = {line.split()[0] for line in halfcheck("list").out.splitlines()} - set(FUSED.split(","))
    run = check(*command("tests/cli/commands/torch_f64.py"), "--op", ",".join(sorted(ops)))
    # randperm has no reference, and in f64 PyTorch has no reason to refuse a long one.
    assert {case["cause"] for case in run.failures if "randperm" in case["id"]} == {"not_refused"}
    assert [case["id"] for case in run.failures if "randperm" not in case["id"]] == []
    assert [case["id"] for case in run.cases if case["verdict"] == "skip"] == []


@pytest.mark.parametrize(
    ("ops", "dtype"),
    [
        (FUSED.partition(",mxfp8_matmul")[0], "bf16"),
        ("mxfp8_matmul", "e4m3"),
        ("nvfp4_matmul", "e2m1"),
        # Only f32 has values so near a midpoint of e2m1 that a second rounding shows.
        ("nvfp4_quantize", "f32"),
    ],
)
def test_pytorchs_f32_formulas_of_the_fused_ops_pass(check, ops, dtype):
    run = check(*ADAPTER, "--op", ops, "--dtype", dtype)
    assert [case["id"] for case in run.failures] == []
    assert run.code == 0


def test_the_adapter_answers_every_op(check):
    run = check(*ADAPTER, "--size", "smoke")
    assert not [case for case in run.failures if case["cause"] in ("error", "crash", "bad_answer")]
    results = run.report["results"]
    judged = {result["op"] for result in results if result["verdict"] in ("pass", "fail")}
    assert judged == {result["op"] for result in results}
    said = run.report["backend"]["commands"][0]
    assert (said["framework"], said["device"]) == ("PyTorch", "cpu")


def test_a_missing_device_is_exit_3(check):
    assert (
        check(*command("scripts/torch_adapter.py", "--device", "cuda:99"), "--op", "dot").code == 3
    )


def test_pytorchs_sound_ops_pass(check):
    run = check(*ADAPTER, "--op", SOUND_ON_CPU, "--dtype", "f16,bf16")
    assert [case["id"] for case in run.failures] == []
    assert run.code == 0


def test_pytorchs_known_faults_are_caught(check):
    ops = "embedding_bag,embedding_bag_backward,log_softmax,randperm"
    failed = [case["id"] for case in check(*ADAPTER, "--op", ops, "--dtype", "f16,bf16").failures]
    for start in ("embedding_bag_backward/f16/ones", "log_softmax/f16", "randperm/bf16/limit"):
        assert any(each.startswith(start) for each in failed), start
    assert any(each.startswith("embedding_bag/f16") and "mode=" not in each for each in failed)


def test_a_sum_that_is_split_among_threads_is_caught(check):
    script = "import torch; print(torch.get_num_threads())"
    if int(subprocess.check_output([PYTHON, "-c", script])) == 1:
        pytest.skip("PyTorch has one thread here, so it splits no sum")
    run = check(*ADAPTER, "--op", "sum", "--dtype", "f16,bf16")
    assert {case["id"].split("/")[1] for case in run.failures} == {"f16", "bf16"}
    assert "overflow" in {case["cause"] for case in run.failures}
    # It splits only a sum of over 32,768 terms that is the sole output.
    for case in run.failures:
        assert int(re.search(r"/rows=1,cols=(\d+)", case["id"])[1]) > 32768


def test_each_finding_shows_without_halfcheck():
    script = ROOT / "scripts/pytorch_faults.py"
    lines = subprocess.check_output([PYTHON, script], text=True).splitlines()[1:]
    assert lines
    assert [line for line in lines if not line.startswith("WRONG")] == []


def test_the_documented_examples_pass(check, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(PYTHON).parent}:{os.environ['PATH']}")
    assert check(ROOT / "configs/examples/functions.json").code == 0
    manual = (ROOT / "docs/frameworks.md").read_text()
    for example in (ROOT / "configs/examples").glob("*_function.py"):
        assert example.read_text() in manual


def test_timing_pytorch_on_the_gpu_checks_cases(halfcheck, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from gpu_times import timed_cases

    ids = timed_cases(is_quick=True, ops=None)
    assert halfcheck("export", "--out", "cases", *(f"--case={each}" for each in ids)).code == 0
    script = [PYTHON, ROOT / "scripts/torch_times.py", "cases", "--device", "cpu"]
    subprocess.run([*script, "--json", "times.json"], cwd=tmp_path, check=True)
    times = json.loads((tmp_path / "times.json").read_text())
    assert len(times["seconds"]) == len(ids)
    assert min(*times["seconds"].values(), times["copy_bytes_per_second"]) > 0
