"""The program and scripts/gpu-check against the test doubles. None of this is a GPU run."""

import json
import os
import shlex
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("HALFCHECK", ROOT / "build/halfcheck")
DOUBLES = os.environ.get("HALFCHECK_DOUBLES", ROOT / "build/tests/device/doubles")
SMALL_DOT = ("--op", "dot", "--dtype", "f16", "--size", "smoke")


@pytest.fixture(autouse=True)
def doubles(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLES))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def check(*flags, status):
    result = run(PROGRAM, *flags, "--json", "-")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def cases(report):
    return [case for result in report["results"] for case in result["cases"]]


def test_auto_takes_an_installed_driver_and_names_its_device():
    result = run(PROGRAM, *SMALL_DOT)
    assert result.returncode == 0
    assert "test double, not a GPU" in result.stdout.splitlines()[-1]


def test_the_worker_changes_no_bit():
    flags = ("--op", "embedding_bag,embedding_bag_backward", "--dtype", "bf16", "--size", "smoke")
    worker, direct = (
        {case["id"]: case["output_hash"] for case in cases(check(*flags, "--backend", b, status=0))}
        for b in ("cuda", "emulator")
    )
    assert len(set(worker.values())) > 1
    assert worker == direct


def test_auto_does_not_hide_a_failing_driver(monkeypatch):
    monkeypatch.setenv("HALFCHECK_DOUBLE_SCRIPT", "cuInit=100")
    result = run(PROGRAM, *SMALL_DOT)
    assert result.returncode == 3
    assert "sees no GPU" in result.stderr


def test_auto_does_not_hide_a_broken_library(monkeypatch, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("cut short")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    result = run(PROGRAM, *SMALL_DOT)
    assert result.returncode == 3
    assert "broken" in result.stderr


def test_running_out_of_memory_is_no_verdict(monkeypatch):
    monkeypatch.setenv("HALFCHECK_DOUBLE_SCRIPT", "cuMemAlloc_v2=2")
    result = run(PROGRAM, *SMALL_DOT)
    assert result.returncode == 3
    assert "cannot allocate" in result.stdout + result.stderr


def test_guard_bytes_catch_what_the_device_allows():
    report = check("--kernel", ROOT / "kernels/faulty/wrong_width.json", *SMALL_DOT, status=1)
    assert {case["cause"] for case in cases(report)} == {"out_of_bounds"}
    # A store that the device itself had refused would read "faulted".
    assert not any("faulted" in case["reason"] for case in cases(report))


def test_a_failure_is_replayed_on_the_emulator():
    def traces(*flags):
        report = check("--backend", "cuda", "--kernel", *flags, status=1)
        return " ".join(line for case in cases(report) for line in case.get("trace", []))

    softmax = ROOT / "configs/examples/my_softmax.json", "--shape", "rows=2,cols=8192"
    assert "my_softmax.cu:20 adds 256 terms in f16" in traces(*softmax, "--dtype", "f16")
    overrun = ROOT / "kernels/faulty/wrong_width.json", *SMALL_DOT
    assert "on the emulator, wrong_width.cu:" in traces(*overrun)


def test_a_launcher_runs_in_the_worker(monkeypatch, tmp_path):
    """The stand-in runtime takes the real one's place, and calls the double."""
    for library in (Path(PROGRAM).parent / "cuda").glob("libcudart.so.*"):
        (tmp_path / library.name).write_bytes(library.read_bytes())
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{DOUBLES}:{tmp_path}")
    manifest = {"op": "add", "dtypes": ["f16"], "source": f"{ROOT}/tests/cli/sources/launchers.cu"}
    manifest["call"] = "launch_add<{T}>(out, x, y, n, stream, conduct)"
    # Sound at even sizes. At these it returns an error, drops its tail, and hides a failed launch.
    manifest["let"] = {"conduct": "n == 513 ? 1 : n == 515 ? 7 : n == 517 ? 8 : 0"}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    ids = [f"--case=add/f16/normal/n={n}" for n in (512, 513, 515, 517, 518)]
    report = check("--kernel", tmp_path / "k.json", "--backend", "cuda", *ids, status=1)
    outcomes = [case.get("cause", case["verdict"]) for case in cases(report)]
    assert outcomes == ["pass", "skip", "unwritten", "launch", "pass"]


def test_cublas_runs_through_the_driver_and_skips_on_the_emulator():
    assert check("--impl", "cublas", *SMALL_DOT, status=0)["results"][0]["subject"] == "cublas"
    skipped = cases(check("--impl", "cublas", "--backend", "emulator", *SMALL_DOT, status=4))
    assert {(case["verdict"], case["reason"]) for case in skipped} == {
        ("skip", "cuBLAS needs a GPU")
    }


def test_every_cublas_routine_and_option_of_the_spec():
    report = check(ROOT / "configs/specs/cublas.json", "--size", "smoke", status=0)
    for row in report["results"]:
        # Under a narrow accumulator's bound, a long sum may be inconclusive.
        is_loosened = row["subject"] != "cublas"
        assert row["verdict"] == "pass"
        assert is_loosened or {case["verdict"] for case in row["cases"]} == {"pass"}
    contracts = {
        (row["subject"], row["op"], row["dtype"]): row["contract"].partition("declared: ")[2]
        for row in report["results"]
    }
    assert len(contracts) == 21
    assert {key: declared for key, declared in contracts.items() if declared} == {
        ("cublas reduced_precision_reduction", "matmul", "f16"): "accumulator=f16",
        ("cublas reduced_precision_reduction", "matmul", "bf16"): "accumulator=bf16",
        ("cublas compute=16f", "matmul", "f16"): "accumulator=f16",
        ("cublas compute=32f_fast_tf32", "matmul", "f32"): "tf32",
        ("cublas", "scaled_matmul", "e4m3"): "fp8_mma",
        ("cublas fast_accum", "scaled_matmul", "e4m3"): "fp8_mma",
    }


@pytest.mark.parametrize(
    ("option", "op", "dtype"),
    [
        ("compute=16f", "matmul", "f16"),
        ("compute=32f_fast_tf32", "matmul", "f32"),
        ("compute=32f_fast_16bf", "matmul", "f32"),
        ("math=tf32", "matmul", "f32"),
        ("reduced_precision_reduction", "matmul", "bf16"),
        ("fast_accum", "scaled_matmul", "e4m3"),
    ],
)
def test_an_option_reaches_cublas_and_its_cost_shows(option, op, dtype):
    flags = ("--impl", "cublas", "--case", f"{op}/{dtype}/normal/m=16,k=64,n=16")
    (plain,) = cases(check(*flags, status=0))
    (cheap,) = cases(check(*flags, "--cublas", option, status=0))
    assert cheap["max_ulp"] > 2 * plain["max_ulp"]
    (again,) = cases(check(*shlex.split(cheap["replay"])[1:], status=0))
    assert again["output_hash"] == cheap["output_hash"]


def test_cublas_takes_empty_batched_and_rowwise_cases():
    ids = [
        "matmul/f16/normal/m=0,k=4,n=5",
        "matmul/f16/normal/m=3,k=4,n=0,batch=2",
        "matmul/f16/normal/m=3,k=4,n=5,batch=0",
        "matmul/bf16/normal/m=3,k=4,n=5,batch=3,trans_a=true,out_dtype=f32",
        "norm/f16/normal/rows=3,cols=0",
        "scaled_matmul/e4m3/normal/m=5,k=16,n=8,rowwise=true",
    ]
    report = check("--impl", "cublas", *(f"--case={each}" for each in ids), status=0)
    assert [case["verdict"] for case in cases(report)] == ["pass"] * len(ids)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--op matmul --cublas compute=16f", 2, "needs --impl cublas"),
        ("--impl cublas --cublas compute=16", 2, "did you mean '16f'"),
        ("--impl cublas --cublas fast_accum=2", 2, "true or false"),
        (
            "--impl cublas --op matmul --dtype f16 --attr out_dtype=bf16",
            2,
            "f16 -> f16, f16 -> f32",
        ),
        ("--impl cublas --op matmul --dtype bf16 --cublas compute=16f", 4, "only in f16"),
        ("--impl cublas --op dot --cublas compute=16f", 4, "compute=16f has no dot"),
    ],
)
def test_what_cublas_lacks_is_refused(flags, status, words):
    result = run(PROGRAM, *flags.split())
    assert result.returncode == status
    assert words in result.stdout + result.stderr


def timed(case_id, *flags):
    (case,) = cases(check("--time", "--case", case_id, *flags, status=0))
    return case["time"]


def test_a_time_covers_all_of_a_cases_launches_and_nothing_else(monkeypatch, tmp_path):
    """The double's clock gives a launch a millisecond, or a second if the stream waits for it."""
    monkeypatch.setenv("HALFCHECK_DOUBLE_CALLS", str(tmp_path / "calls"))
    time = timed("dot/f16/sparse/n=100000,incx=2")
    between_events = (tmp_path / "calls").read_text().split("cuEventRecord")[1::2]
    assert [calls.count("cuLaunchKernel") for calls in between_events] == [2] * (1 + 9)
    assert time == {"seconds": 0.002, "bytes": 2 * 2 * 100000 + 2, "flops": 0}


@pytest.mark.parametrize("impl", ["builtin", "cublas"])
def test_a_product_has_a_flop_rate(impl):
    time = timed("matmul/f16/normal/m=1,k=16,n=24", "--impl", impl)  # The double copies by rows.
    assert time == {"seconds": 0.001, "bytes": 2 * (16 + 384 + 24), "flops": 2 * 16 * 24}


def test_a_lookup_counts_only_the_rows_that_it_reads():
    # These indices are the last row and the first.
    time = timed("embedding_bag/f16/ragged/vocab=1000,dim=8,n=2,bags=1")
    assert time["bytes"] == 2 * 16 + 2 * 8 + 8 + 16


def test_each_repeat_starts_from_the_same_memory(tmp_path):
    source = "__global__ void once(unsigned* count) { if (atomicAdd(count, 1)) __trap(); }"
    (tmp_path / "once.cu").write_text(source)
    manifest = {"op": "dot", "dtypes": ["f32"], "source": "once.cu", "entry": "once"}
    manifest |= {"grid": [1], "block": [1], "args": ["count"]}
    manifest |= {"scratch": {"count": "i32:1"}, "zeroed": ["count"]}
    (tmp_path / "once.json").write_text(json.dumps(manifest))
    flags = ("--time", "--kernel", tmp_path / "once.json", "--case", "dot/f32/normal/n=4")
    (case,) = cases(check(*flags, status=1))  # It never writes its output.
    assert case["cause"] != "trap" and case["time"]["seconds"] == 0.001


def test_the_table_shows_times_only_when_asked_and_on_a_gpu():
    flags = ("--case", "softmax/f16/normal/rows=10,cols=2500")
    assert "GPU time" not in run(PROGRAM, *flags).stdout
    header, row = run(PROGRAM, *flags, "--time").stdout.splitlines()[:2]
    assert "GPU time" in header and row.split()[7:11] == ["1", "ms", "0.1", "GB/s"]
    emulated = run(PROGRAM, *flags, "--time", "--backend", "emulator", "--json", "-")
    assert emulated.returncode == 0 and "there is no GPU time" in emulated.stderr
    assert "time" not in cases(json.loads(emulated.stdout))[0]


def gpu_check(folder):
    flags = ("--program", PROGRAM, "--op", "dot", "--size", "smoke")
    result = run(ROOT / "scripts/gpu-check", folder, *flags)
    assert result.stdout == (folder / "summary.txt").read_text(), result.stderr
    lines = result.stdout.rpartition("\n\n")[2].splitlines()
    steps = {line.split("  ")[0]: line.split("  ", 1)[1].strip() for line in lines[:-1]}
    return result.returncode, steps, lines[-1]


@pytest.fixture
def blind_sanitizer(monkeypatch, tmp_path):
    """A compute-sanitizer that runs the program and sees nothing."""
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift 2; done\nexec "$@"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return tool


def test_gpu_check_never_passes_a_double_off_as_a_gpu(tmp_path, blind_sanitizer):
    blind_sanitizer.write_text("#!/bin/sh\necho Device not supported; exit 1\n")
    status, steps, last_line = gpu_check(tmp_path)
    assert status == 3
    assert last_line.startswith("NOT A GPU RUN on test double")
    for step in ("built-in kernels", "cuBLAS", "comparison", "fault wrong_width"):
        assert steps[step].startswith("pass")
    assert steps["memcheck"].startswith("NOT RUN")
    assert steps["built-in times"].startswith("pass") and steps["cuBLAS times"].startswith("pass")
    heading, _, row = (tmp_path / "summary.txt").read_text().splitlines()[:3]
    assert heading == "NOT GPU TIMES:"
    assert row.split()[2].endswith("x") and row.split()[-1].startswith("dot/f16/normal/n=65536")
    with tarfile.open(tmp_path / "details.tar.gz") as archive:
        assert {"details/gpu.json", "details/emulator.json"} <= set(archive.getnames())


def test_gpu_check_notices_failures_and_a_blind_sanitizer(monkeypatch, tmp_path, blind_sanitizer):
    monkeypatch.setenv("HALFCHECK_DOUBLE_SCRIPT", "cuLaunchKernel=701")
    status, steps, _ = gpu_check(tmp_path)
    assert status == 1
    for step in ("built-in kernels", "comparison", "sanitizer control"):
        assert steps[step].startswith("FAIL")
    with tarfile.open(tmp_path / "details.tar.gz") as archive:
        control = json.load(archive.extractfile("details/control.json"))
    assert [case["cause"] for case in cases(control)] == ["launch"]


def test_gpu_check_stops_without_a_device(monkeypatch, tmp_path):
    monkeypatch.setenv("HALFCHECK_DOUBLE_SCRIPT", "cuInit=100")
    status, _, last_line = gpu_check(tmp_path)
    assert status == 3
    assert last_line.startswith("NOT A GPU RUN") and "sees no GPU" in last_line


def test_scratch_that_nothing_reads_is_named_though_a_gpu_cannot_tell(tmp_path):
    manifest = {
        "op": "layer_norm",
        "dtypes": ["f32"],
        "source": str(ROOT / "tests/cli/sources/training.cu"),
        "requires": "has(weight) && has(bias)",
        "scratch": {"saved": "f32:rows"},
        "entry": "layernorm_forward_kernel",
        "grid": ["cdiv(rows, 256)"],
        "block": [256],
        "args": ["out", "saved", "rstd", "x", "weight", "bias", "i32:rows", "i32:cols"],
    }
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    case = "layer_norm/f32/normal/rows=4,cols=33,with=bias+weight"
    result = run(PROGRAM, "--kernel", tmp_path / "k.json", "--case", case, "--backend", "cuda")
    assert (result.returncode, "saved" in result.stdout.splitlines()[-1]) == (0, True)
