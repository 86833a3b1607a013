import json
import re

import pytest
from conftest import EMULATOR, ROOT

SOURCE = ROOT / "tests/cli/sources/planted.cu"
LINES = SOURCE.read_text().splitlines()
KERNELS = re.findall(r"^ROW_SUM\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
THREAD = re.compile(r"thread \(\d+,0,0\) of block \(\d+,0,0\)")


def line_of(kernel):
    (number,) = [i for i, line in enumerate(LINES, 1) if re.search(rf"; +// .*\b{kernel}\b", line)]
    return f"planted.cu:{number} "


@pytest.fixture
def manifest(tmp_path):
    """Every manifest names all the kernels, so that the source is compiled once."""

    def write(kernel, dtype="f16"):
        launches = [
            {"entry": f"{each}<{{T}}>", "if": "cols > 0" if each == kernel else "cols == 77777"}
            | {"grid": ["rows"], "block": [64], "args": ["out", "x", "i32:cols"]}
            for each in KERNELS
        ]
        fields = {"op": "sum", "dtypes": ["f16", "bf16"], "source": str(SOURCE)}
        fields |= {"requires": "cols > 0 && rows * cols < 100000", "launches": launches}
        (tmp_path / "m.json").write_text(json.dumps(fields))
        return "--kernel", "m.json", "--dtype", dtype

    return write


def traces(cases):
    return [line for case in cases for line in case.get("trace", [])]


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        ("narrow_loop", "f16"),
        ("narrow_loop", "bf16"),
        ("round_trip", "bf16"),
        ("narrow_atomics", "f16"),
        ("narrow_atomics", "bf16"),
        ("swap_loop", "f16"),
    ],
)
def test_a_narrow_chain_has_its_line_and_length(check, manifest, kernel, dtype):
    run = check(*manifest(kernel, dtype), "--shape", "rows=2,cols=512")
    assert run.code == 1, run.err
    first = traces(run.failures)[0]
    assert first.startswith(f"{line_of(kernel)}adds 512 terms in {dtype}")
    assert THREAD.search(first)


def test_the_console_shows_it(halfcheck):
    example = ROOT / "configs/examples/my_softmax.json"
    run = halfcheck("--kernel", example, "--dtype", "f16", "--shape", "rows=2,cols=8192", *EMULATOR)
    assert "my_softmax.cu:20 adds 256 terms in f16" in run.out


def test_a_chain_explains_a_failure_that_nothing_else_does(check):
    example = ROOT / "configs/examples/my_softmax.json"
    (case,) = check("--kernel", example, "--case", "softmax/f16/sparse/rows=2,cols=4099").failures
    assert case["cause"] == "narrow_accumulator"
    assert "my_softmax.cu:20 adds 129 terms in f16" in case["reason"]


def test_trace_notes_a_chain_in_a_case_that_passes(check, manifest):
    arguments = (
        *manifest("narrow_loop"),
        "--shape",
        "rows=2,cols=8",
        "--contract",
        "accumulator=f16",
    )
    assert traces(check(*arguments).cases) == []
    run = check(*arguments, "--trace")
    assert run.code == 0, run.err
    assert traces(run.cases)[0].startswith(f"{line_of('narrow_loop')}adds 8 terms in f16")


def test_the_first_infinity_is_not_the_seed_of_a_maximum(check, manifest):
    run = check(*manifest("overflows"), "--shape", "rows=2,cols=100")
    assert traces(run.failures)[0].startswith(f"{line_of('overflows')}makes the first infinity")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("missing_barrier", "race"),
        ("never_written", "unwritten_shared"),
        ("swallowed", "unwritten_shared"),
        ("unset_flag", "unwritten_shared"),
        ("past_the_end", "out_of_bounds"),
        ("changes_input", "input_modified"),
        ("misaligned", "misaligned"),
        ("deadlock", "deadlock"),
        ("endless", "hang"),
    ],
)
def test_a_fault_fails_its_case_and_the_run_goes_on(check, manifest, kernel, cause):
    run = check(*manifest(kernel), "--shape", "rows=2,cols=100")
    assert run.code == 1, run.err
    found = [case["reason"] for case in run.failures if case["cause"] == cause]
    assert len(found) > max(1, len(run.cases) / 2)
    assert all(line_of(kernel) in reason and THREAD.search(reason) for reason in found)


def test_a_race_that_only_the_replay_sees_is_the_cause(check, manifest):
    (case,) = check(*manifest("late_race"), "--case", "sum/f16/normal/rows=1,cols=1000").failures
    assert case["cause"] == "race"
    assert line_of("late_race") in case["trace"][0]


def test_an_instruction_that_is_not_emulated_is_no_verdict(halfcheck, manifest):
    run = halfcheck(*manifest("not_emulated"), "--shape", "rows=1,cols=1", *EMULATOR)
    assert run.code == 3
    assert line_of("not_emulated") in run.out
    assert "vadd4" in run.out
    assert "SKIP: 0 cases passed" in halfcheck(*manifest("not_emulated"), *EMULATOR).out


@pytest.mark.parametrize("kernel", ["drops_what_it_reads", "with_cub", "with_groups"])
def test_sound_kernels_pass_and_have_nothing_to_trace(check, manifest, kernel):
    run = check(*manifest(kernel), "--shape", "rows=3,cols=300", "--trace")
    assert run.code == 0, run.failures
    assert traces(run.cases) == []


@pytest.mark.parametrize(
    ("result", "is_named"),
    [
        ("__half(__half2float(x[i]) / 3) * __half(3) / y[i]", True),
        ("__half2float(x[i] * x[i]) / __half2float(x[i]) / __half2float(y[i])", True),
        ("1.01f * __half2float(x[i]) / __half2float(y[i])", False),
    ],
)
def test_an_early_rounding_has_its_line_and_the_last_has_none(check, tmp_path, result, is_named):
    (tmp_path / "k.cu").write_text(f"""#include <cuda_fp16.h>
__global__ void divide(__half* out, const __half* x, const __half* y) {{
  const int i = blockIdx.x;
  out[i] = {result};
}}""")
    fields = {"op": "div", "dtypes": ["f16"], "source": "k.cu", "entry": "divide"}
    fields |= {"grid": ["n"], "block": [1], "args": ["out", "x", "y"]}
    (tmp_path / "k.json").write_text(json.dumps(fields))
    run = check("--kernel", "k.json", "--case", "div/f16/normal/n=257")
    assert run.code == 1, run.err
    named = [line.split(" (")[0] for line in traces(run.failures)]
    assert named == (["k.cu:4 rounds an intermediate value to f16"] if is_named else [])
