"""launch, on files that the safetensors library reads and writes."""

import json

import numpy as np
import pytest
from conftest import EMULATOR, ROOT
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SOURCES = ROOT / "tests/cli/sources"
KERNELS = """
__global__ void axpy(float* out, const float* x, const float* y, float alpha, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = alpha * x[i] + y[i];
}
__global__ void tally(int* counts, float* copy, const unsigned char* keys, int n) {
  if (threadIdx.x >= n) return;
  atomicAdd(counts + keys[threadIdx.x], 1);
  copy[threadIdx.x] = keys[threadIdx.x];
}
"""
AXPY = {
    "op": "axpy",
    "dtypes": ["f32"],
    "source": "k.cu",
    "entry": "axpy",
    "grid": ["cdiv(n, 32)"],
    "block": [32],
    "args": ["out", "x", "y", "f32:alpha", "i32:n"],
}
TALLY = {
    "outputs": {"counts": {}, "copy": {"dtype": "f32", "shape": ["keys_cols", "keys_rows"]}},
    "source": "k.cu",
    "entry": "tally",
    "grid": [1],
    "block": [32],
    "args": ["counts", "copy", "keys", "i32:keys_numel"],
}
X, Y = np.arange(70, dtype=np.float32), np.ones(70, np.float32)
KEYS = np.array([[0, 2, 2], [3, 2, 0]], np.uint8)
COUNTS = np.array([10, 20, 30, 40], np.int32)


@pytest.fixture
def launch(halfcheck, tmp_path):
    """Runs with the input file as the output file, which a failure must leave as it was."""
    (tmp_path / "k.cu").write_text(KERNELS)

    def run(manifest, tensors, *flags, metadata=None):
        (tmp_path / "k.json").write_text(json.dumps(manifest))
        save_file(tensors, tmp_path / "t", metadata)
        before = (tmp_path / "t").read_bytes()
        done = halfcheck("launch", "k.json", "t", "--out", "t", *EMULATOR, *flags)
        assert (done.code == 0) != ((tmp_path / "t").read_bytes() == before), done.err
        return done, load_file(tmp_path / "t")

    return run


@pytest.mark.parametrize(
    ("metadata", "flags"),
    [
        ({"op": "axpy", "dtype": "f32", "attrs": '{"alpha": 3}'}, ()),
        ({}, ("--attr", "alpha=3")),
    ],
)
def test_an_op_gives_a_case_file(launch, halfcheck, tmp_path, metadata, flags):
    run, stored = launch(AXPY, {"x": X, "y": Y}, *flags, metadata=metadata | {"note": "mine"})
    assert run.code == 0
    assert np.array_equal(stored["out"], 3 * X + Y)
    assert safe_open(tmp_path / "t", "numpy").metadata()["note"] == "mine"
    assert halfcheck("verify", "t").code == 0


def test_what_a_kernel_leaves_unwritten_fails_verify(launch, halfcheck):
    assert launch(AXPY | {"grid": [1]}, {"x": X, "y": Y})[0].code == 0
    assert halfcheck("verify", "t", "--json", "-").failures[0]["cause"] == "unwritten"


def test_outputs_of_any_type_and_in_place(launch):
    stored = launch(TALLY, {"keys": KEYS, "counts": COUNTS})[1]
    assert stored["counts"].tolist() == [12, 20, 33, 41]
    assert np.array_equal(stored["copy"], KEYS.reshape(3, 2))
    assert np.array_equal(stored["keys"], KEYS)


def test_zeroed_outputs_and_named_settings(launch):
    zeroed = {"counts": {"dtype": "int32", "shape": ["bins"], "starts_as": "zeros"}}
    manifest = TALLY | {"outputs": TALLY["outputs"] | zeroed, "let": {"bins": 4}}
    stored = launch(manifest, {"keys": KEYS}, "--attr", "bins=5")[1]
    assert stored["counts"].tolist() == [2, 0, 3, 1, 0]


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"args": ["counts + 1", "copy", "keys", "i32:6"]}, 1, "k.cu:8"),
        ({"outputs": {"copy": {"dtype": "f32", "shape": [6]}}}, 1, "its input 'counts'"),
        ({"args": ["counts", "copy", "key", "i32:6"]}, 2, "did you mean 'keys'"),
        ({"args": ["counts", "copy", "keys", "i32:keys_dim2"]}, 2, "keys_dim2"),
        ({"args": ["counts", "copy", "keys", "T:6"]}, 2, "give --dtype"),
        ({"outputs": TALLY["outputs"] | {"counts": {"shape": [5]}}}, 2, "which is i32[4]"),
        ({"requires": "keys_cols > 3"}, 2, "requires keys_cols > 3"),
        ({"op": "axpy"}, 2, "does not go with 'outputs'"),
    ],
)
def test_failures_with_outputs(launch, change, code, message):
    run = launch(TALLY | change, {"keys": KEYS, "counts": COUNTS})[0]
    assert (run.code, message in run.err) == (code, True), run.err


@pytest.mark.parametrize(
    ("change", "metadata", "flags", "message"),
    [
        ({}, {"op": "add"}, (), "does not name the op add"),
        ({}, {"attrs": '{"alpha": 3}'}, ("--attr", "alpha=2"), "says alpha=3"),
        ({}, {"dtype": "f32"}, ("--dtype", "f16"), "another dtype"),
        ({"requires": "n % 8 == 0"}, {}, (), "requires n % 8 == 0"),
    ],
)
def test_bad_cases(launch, change, metadata, flags, message):
    run = launch(AXPY | change, {"x": X, "y": Y}, *flags, metadata=metadata or None)[0]
    assert (run.code, message in run.err) == (2, True), run.err


def test_an_unemulated_instruction(launch, tmp_path):
    (tmp_path / "k.ptx").write_text(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\npmevent 1;\nret;\n}"
    )
    manifest = TALLY | {"source": "k.ptx", "entry": "k", "args": []}
    run = launch(manifest, {"keys": KEYS, "counts": COUNTS})[0]
    assert (run.code, "pmevent" in run.err) == (3, True), run.err


def test_a_source_runs_unchanged(launch, tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/factor.h").write_text("#define FACTOR 2")
    entries = ["is_static", "is_anonymous", "outer::inner::with_cub<{x_type}, 64>", "with_groups"]
    entries += ["overloaded(float*, const float*)", "is_specific", "is_typed"]
    launches = [
        {"entry": entry, "grid": [1], "block": [64], "args": [f"out + {64 * i}", "x"]}
        for i, entry in enumerate(entries)
    ]
    launches[-1]["args"] += [None, "u64:x_numel", "bool:true"]
    manifest = {
        "outputs": {"out": {"dtype": "T", "shape": [len(entries), 64]}},
        "source": str(SOURCES / "everything.cu"),
        "include": "headers",
        "defines": {"DEFINED": 2},
        "flags": ["--use_fast_math", "-std=c++20"],
        "launches": launches,
    }
    run, stored = launch(manifest, {"x": X[:64]})
    assert run.code == 0, run.err
    assert stored["out"].tolist() == [list(2 * X[:64])] * len(entries)


def test_errors_beside_pytorch_bindings_keep_their_lines(launch, tmp_path):
    (tmp_path / "k.cu").write_text(
        "#include <torch/types.h>\nvoid f(at::Tensor) {\n}\n__global__ void axpy() { oops(); }"
    )
    run = launch(AXPY, {"x": X, "y": Y})[0]
    assert (run.code, 'k.cu(4): error: identifier "oops"' in run.err) == (2, True), run.err


def test_a_file_that_is_not_ptx_is_bad_input(halfcheck, tmp_path):
    (tmp_path / "k.ptx").write_text("__global__ void k() {}")
    fields = {"op": "sum", "dtypes": ["f16"], "source": "k.ptx", "entry": "k"}
    (tmp_path / "k.json").write_text(json.dumps(fields | {"grid": [1], "block": [1], "args": []}))
    run = halfcheck("--kernel", "k.json", "--backend", "emulator")
    assert (run.code, "k.ptx is not PTX" in run.err) == (2, True), run.err
