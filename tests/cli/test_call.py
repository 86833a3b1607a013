"""A manifest's `call`, which runs the source's own launcher."""

import json

import numpy as np
import pytest
from conftest import EMULATOR, ROOT
from safetensors.numpy import load_file, save_file

SOURCE = str(ROOT / "tests/cli/sources/launchers.cu")
CONDUCTS = [
    "sound",
    "returns_code",
    "throws",
    "exits",
    "aborts",
    "hangs",
    "launches_nothing",
    "drops_the_tail",
    "swallows_a_large_block",
    "overruns_and_returns_code",
    "forgets_to_opt_in",
    "uses_managed_memory",
    "computes_on_the_host",
    "copies_too_much",
]
ADD = "launch_add<{T}>(out, x, y, n, stream, conduct)"
EVEN, ODD = "add/f16/normal/n=512", "add/f16/normal/n=513"
MEAN = [
    "MeanParams p{out, x, rows, cols};",
    "p.x_stride = stride(x, 0); p.clears = clears;",
    "row_means(p);",
]


@pytest.fixture
def manifest(tmp_path):
    """Writes k.json, and gives the flags that check it."""

    def write(conduct="sound", **keys):
        usual = {"op": "add", "dtypes": ["f16"], "source": SOURCE, "call": ADD}
        usual["let"] = {"conduct": CONDUCTS.index(conduct)}
        (tmp_path / "k.json").write_text(json.dumps({k: v for k, v in (usual | keys).items() if v}))
        return ("--kernel", "k.json")

    return write


@pytest.fixture
def mean(manifest):
    return lambda clears: manifest(op="mean", dtypes=["f32"], call=MEAN, let={"clears": clears})


def test_it_gives_the_bits_that_an_entry_gives(check, manifest):
    by_call = check(*manifest(), "--size", "smoke")
    assert by_call.code == 0, by_call.err
    launch = {"grid": "cdiv(n, 256)", "block": 256, "args": ["out", "x", "y", "i64:n"]}
    by_entry = check(*manifest(call=None, entry="add<{T}>", **launch), "--size", "smoke")
    hashes = [[(c["id"], c["output_hash"]) for c in run.cases] for run in (by_call, by_entry)]
    assert hashes[0] == hashes[1]
    assert "adding" not in by_call.out + by_call.err


@pytest.mark.parametrize(
    ("conduct", "verdict", "cause", "words"),
    [
        ("returns_code", "skip", None, "returned cudaErrorInvalidValue"),
        ("throws", "skip", None, "threw std::invalid_argument: n must be even"),
        ("computes_on_the_host", "skip", None, "launched no kernel"),
        ("exits", "fail", "crash", "exited with status 0; if it takes no such case"),
        ("aborts", "fail", "crash", "Assertion `conduct != aborts' failed"),
        ("hangs", "fail", "hang", "adding 513 elements"),
        ("launches_nothing", "fail", "unwritten", "launched no kernel"),
        ("drops_the_tail", "fail", "unwritten", ""),
        ("swallows_a_large_block", "fail", "launch", "cannot launch add<__half>: block (2048,"),
        ("overruns_and_returns_code", "fail", "out_of_bounds", "launchers.cu:30"),
        ("forgets_to_opt_in", "fail", "launch", "shared memory"),
        ("copies_too_much", "fail", "out_of_bounds", "cudaMemcpy"),
    ],
)
def test_conduct(check, manifest, conduct, verdict, cause, words):
    run = check(*manifest(conduct), "--case", ODD, "--case", EVEN, "--timeout", 1)
    odd, even = run.cases
    assert (odd["verdict"], odd.get("cause"), even["verdict"]) == (verdict, cause, "pass"), odd
    assert words in odd["reason"]
    assert run.code == (1 if verdict == "fail" else 4)


def test_an_unsupported_call_is_named(check, manifest):
    run = check(*manifest("uses_managed_memory"), "--case", ODD)
    assert (run.code, "cudaMallocManaged" in run.err) == (3, True), run.err


def test_each_kind_of_status_and_steps_of_both_kinds(check, manifest):
    steps = [
        {"if": "n == 1", "call": "Status::unsupported"},
        {"if": "n == 2", "call": "const bool fits = n > 2; fits;"},
        {"call": "if (n == 3) throw n;"},
        {"call": "1.5 /* a time, and no status */"},
        {"entry": "add<{T}>", "grid": "n", "block": 1, "args": ["out", "x", "y", "i64:n"]},
    ]
    cases = [word for n in range(1, 5) for word in ("--case", f"add/f16/normal/n={n}")]
    run = check(*manifest(call=None, launches=steps), *cases)
    assert [case.get("reason") or case["verdict"] for case in run.cases] == [
        "the launcher returned Status 1",
        "the launcher returned false",
        "the launcher threw long",
        "pass",
    ]


def test_memory_and_variables_that_the_launcher_fills(check, mean):
    run = check(*mean(clears=True), "--size", "smoke")
    assert run.code == 0, run.err
    assert any("padded-views=1" in case["id"] for case in run.cases)
    assert run.report["code"][0]["coverage"][0]["reached"]


def test_fresh_memory_is_poisoned(check, mean):
    run = check(*mean(clears=False), "--case", "mean/f32/normal/rows=3,cols=40")
    assert run.failures[0]["counts"]["nan"] == 3


def test_a_tensor_of_over_2_to_the_31_elements(halfcheck, check, manifest):
    listed = halfcheck("list", "--cases", "--size", "full", "--op", "add", "--dtype", "f16").out
    far = next(each for each in listed.split() if "/periodic/" in each)
    run = check(*manifest(), "--case", far)
    assert run.code == 0, run.err


def test_the_refusal_that_an_op_demands(check, manifest, tmp_path):
    (tmp_path / "k.cu").write_text("bool permute(long n) { return n < 258; }")
    flags = manifest(op="randperm", dtypes=["bf16"], source="k.cu", call="permute(n)")
    assert check(*flags, "--case", "randperm/bf16/uniform/n=258").code == 0


def test_launch_with_no_op(halfcheck, tmp_path):
    x = np.arange(6, dtype=np.float16).reshape(2, 3)
    save_file({"x": x}, tmp_path / "in.safetensors")
    keys = {"source": SOURCE, "outputs": {"twice": {"dtype": "T", "shape": ["x_numel"]}}}
    keys["call"] = "launch_add<{x_type}>(twice, x, x, x_numel, stream, sound)"
    (tmp_path / "k.json").write_text(json.dumps(keys))
    run = halfcheck("launch", "k.json", "in.safetensors", "--out", "out.safetensors", *EMULATOR)
    assert run.code == 0, run.err
    assert (load_file(tmp_path / "out.safetensors")["twice"] == 2 * x.ravel()).all()


def test_a_build_s_flags_headers_and_pytorch_bindings(check, manifest, tmp_path):
    (tmp_path / "build/my headers").mkdir(parents=True)
    (tmp_path / "build/my headers/threads.h").write_text("constexpr int threads = THREADS;")
    (tmp_path / "build/includes.rsp").write_text('\ufeff-I"my headers"\r\n', newline="")
    command = "ccache nvcc --options-file includes.rsp -DTHREADS=64 -arch=sm_75 -MD -MF k.d"
    entry = {"directory": "build", "file": "../k.cu", "command": f"{command} -c ../k.cu -o k.o"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    (tmp_path / "kernel.cuh").write_text("""
__global__ void add(half* out, const half* x, const half* y, half one, int n) {
  const int i = blockIdx.x * threads + threadIdx.x;
  if (i < n) out[i] = __hfma(x[i], one, y[i]);
}""")
    (tmp_path / "k.cu").write_text("""
#include <torch/extension.h>
#include <threads.h>
__global__ void add(half* out, const half* x, const half* y, half one, int n);
int blocks(int n) { return (n + threads - 1) / threads; }
void launch(half* out, const half* x, const half* y, int n) {
  TORCH_CHECK(n % 2 == 0, "n must be even");
  add<<<blocks(n), threads, 0, at::cuda::getCurrentCUDAStream()>>>(out, x, y, __float2half(1), n);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
void bound(torch::Tensor x) { launch(x.data_ptr<half>(), nullptr, nullptr, x.numel()); }
int main() { return from_another_toolkit(); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("add", &bound); }""")
    flags = manifest(
        source=["k.cu", "kernel.cuh"],
        call="launch(out, x, y, n)",
        compile_commands="compile_commands.json",
    )
    run = check(*flags, "--case", ODD, "--case", EVEN)
    assert [case["verdict"] for case in run.cases] == ["skip", "pass"], run.err
    assert "expected n % 2 == 0" in run.cases[0]["reason"]
    assert not list(tmp_path.glob("**/k.[od]"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (["int a = 1;", "lunch(out)"], 'call in the manifest(2): error: identifier "lunch"'),
        ("missing()", "undefined reference to `missing()'"),
    ],
)
def test_a_call_that_does_not_build(halfcheck, manifest, tmp_path, call, words):
    (tmp_path / "k.cu").write_text("void missing();")
    run = halfcheck(*manifest(source="k.cu", call=call), *EMULATOR)
    assert (run.code, words in run.err) == (2, True), run.err
