"""`halfcheck run`, on programs that nvcc builds."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
from conftest import PROGRAM, ROOT, nvcc
from junitparser import JUnitXml

SOURCE = ROOT / "tests/cli/sources/program.cu"
TINY = "__global__ void k(int* x) { *x = 1; }\n"
TINY += "int main() { int* x; cudaMalloc(&x, 4); k<<<1, 1>>>(x); return cudaDeviceSynchronize(); }"


def line_of(mark):
    lines = SOURCE.read_text().splitlines()
    return next(i for i, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "program"
    built = subprocess.run([PROGRAM, "run", "--", *nvcc(SOURCE, "-o", path)], check=False)
    assert built.returncode == 4  # The compiler launches nothing.
    return path


@pytest.fixture
def run(halfcheck):
    """The report is on standard output, and all else on standard error."""
    return lambda *command, **options: halfcheck("run", "--json", "-", "--", *command, **options)


def test_a_sound_program_computes_what_it_would_on_a_gpu(run, program):
    done = run(program, "sound", "managed", "graph", "cooperative", "barrier")
    assert done.code == 0, done.err
    total = sum(i % 7 for i in range(1000))
    assert done.err.splitlines()[:5] == [
        f"total {2 * total}",
        "managed 1998 15 30",
        f"total {total}",  # A capture runs nothing.
        f"total {4 * total}",
        "rotated 64 0",
    ]
    launches = {row["op"]: row["launches"] for row in done.report["results"]}
    assert launches == {"count_threads": 1, "reverse": 1, "rotate": 1, "scale": 4}
    assert re.search(rf"never ran: .*program.cu.* line {line_of('unreached')}\b", done.err)
    assert "not on a GPU" in done.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("action", "cause", "mark"),
    [
        ("stray", "out_of_bounds", "scale"),
        ("misaligned", "misaligned", "misaligned"),
        ("freed", "use_after_free", "scale"),
        ("unwritten", "unwritten_global", "scale"),
        ("race", "race", "race"),
        ("hang", "hang", "hang"),
        ("large_block", "launch", None),
        ("long_copy", "out_of_bounds", None),
    ],
)
def test_a_fault_fails_its_call_and_not_the_next(run, program, action, cause, mark):
    done = run(program, action, "barrier")
    assert (done.code, [case["cause"] for case in done.failures]) == (1, [cause]), done.err
    assert mark is None or f"program.cu:{line_of(mark)} " in done.failures[0]["reason"]
    assert "reverse/launches" in [case["id"] for case in done.cases if case["verdict"] == "pass"]


def test_notes_name_their_lines_and_fail_nothing(run, program):
    done = run(program, "narrow", "infinity")
    narrow, infinity = (row["notes"][0] for row in done.report["results"])
    assert narrow.startswith(f"program.cu:{line_of('narrow')} adds 1,000 terms in f16")
    assert infinity.startswith(f"program.cu:{line_of('infinity')} makes the first infinity")
    assert done.code == 0


def test_exit_codes(run, halfcheck, program):
    unsupported = run(program, "sound", "unsupported", "killed")
    assert (unsupported.code, "cudaIpcGetMemHandle is not" in unsupported.err) == (3, True)
    killed = run(program, "sound", "killed")
    assert (killed.code, killed.report["results"][0]["launches"]) == (1, 1)
    assert [run("true").code, run("false").code, run("./absent").code] == [4, 1, 3]
    assert [halfcheck("run").code, halfcheck("run", "true").code] == [2, 2]


def test_children_reach_every_report(halfcheck, program, tmp_path):
    files = ("--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md")
    script = '"$0" sound & "$0" stray; wait'
    done = halfcheck("run", "--arch", "sm_80", *files, "--", "sh", "-c", script, program, "--json")
    assert done.code == 1
    report = json.loads((tmp_path / "r.json").read_text())
    jsonschema.validate(report, json.loads((ROOT / "configs/report.schema.json").read_text()))
    launches = {row["op"]: row["launches"] for row in report["results"]}
    assert (report["backend"]["arch"], launches["scale"]) == ("sm_80", 2)
    assert JUnitXml.fromfile(str(tmp_path / "r.xml")).failures == 1
    for name in ("r.html", "r.md"):
        assert f"program.cu:{line_of('scale')}" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ((), "nvcc -cudart shared"),
        (("-cudart", "shared", "-gencode", "arch=compute_90,code=sm_90"), "has no PTX"),
    ],
)
def test_a_build_that_cannot_be_emulated_says_what_to_do(run, tmp_path, flags, advice):
    (tmp_path / "k.cu").write_text(TINY)
    subprocess.run(nvcc("k.cu", *flags), cwd=tmp_path, check=True)
    done = run("./a.out")
    assert (done.code, advice in done.err) == (3, True), done.err


def test_a_build_for_machine_code_alone_gets_ptx_under_run(run, tmp_path):
    (tmp_path / "k.cu").write_text(TINY)
    run(*nvcc("k.cu", "-gencode", "arch=compute_80,code=sm_80", "-rdc=true"))
    assert run("./a.out").code == 0


def test_each_kind_of_compression_is_read(run, tmp_path):
    (tmp_path / "k.cu").write_text(TINY)
    sizes = []
    for mode in ("none", "speed", "size"):
        flags = ("-arch=compute_90", "-Xfatbin=-compress-all", f"--compress-mode={mode}", "--keep")
        run(*nvcc("k.cu", *flags))
        sizes.append((tmp_path / "k.fatbin").stat().st_size)
        assert run("./a.out").code == 0, mode
    assert sizes[0] > sizes[1] > sizes[2]


def test_thrust_and_cub(run, tmp_path):
    (tmp_path / "k.cu").write_text("""
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <cstdio>
int main() {
  std::vector<int> host(20000);
  for (int i = 0; i < 20000; ++i) host[i] = i * 7919 % 20000;
  thrust::device_vector<int> x(host.begin(), host.end());
  thrust::sort(x.begin(), x.end());
  thrust::inclusive_scan(x.begin(), x.end(), x.begin());
  std::printf("%d %d\\n", int(x[100]), int(x[19999]));
}""")
    run(*nvcc("k.cu", "-arch=compute_90"))
    done = run("./a.out")
    assert (done.code, done.err.splitlines()[0]) == (0, f"5050 {19999 * 10000}"), done.err


def test_halfcheck_itself_takes_the_stand_in_for_no_gpu(run):
    inner = run(PROGRAM, "--op", "dot", "--dtype", "f16", "--size", "smoke")
    assert "cases passed, on the PTX emulator" in inner.err


def test_another_sitecustomize_still_runs(run, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run(sys.executable, "-c", "").err.startswith("mine")


def test_a_pytorch_without_cuda_says_what_to_install(run, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.13.0+cpu'\nclass version: cuda = None")
    done = run(sys.executable, "-c", "import torch")
    assert (done.code, "pip install torch" in done.err) == (3, True)
