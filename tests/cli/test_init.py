"""init, and the guide's steps from a source to a verdict."""

import json
import shutil

import pytest
from conftest import ROOT

SOURCES = ROOT / "tests/cli/sources"
EXAMPLES = ROOT / "configs/examples"


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (
            "training.cu",
            ["--op", "layer_norm"],
            {
                "call": "layernorm_forward(out, mean, rstd, x, weight, bias, 1, rows, cols, 256)",
                "requires": "has(weight) && has(bias)",
            },
        ),
        (
            "training.cu",
            ["--op", "add", "--entry", "residual_kernel"],
            {"dtypes": ["bf16"], "args": ["out", "x", "y", "u64:n"]},
        ),
        (
            "training.cu",
            ["--op", "matmul", "--entry", "sgemm"],
            {"call": "multiply(a, b, out, m, n, k)"},
        ),
        (
            "extension.cu",
            ["--op", "rms_norm"],
            {"dtypes": ["f16"], "requires": "cols == 256"},
        ),
    ],
)
def test_drafts_pass_as_they_are(halfcheck, check, tmp_path, source, flags, expected):
    run = halfcheck("init", SOURCES / source, *flags, "--out", "k.json")
    assert (run.code, run.out) == (0, ""), run.err
    assert "the arguments are" in run.err
    assert json.loads((tmp_path / "k.json").read_text()).items() >= expected.items()
    run = check("--kernel", "k.json", "--size", "smoke")
    assert run.code == 0, run.err


def test_the_guide(halfcheck, check, tmp_path):
    shutil.copy(EXAMPLES / "my_softmax.cu", tmp_path)
    run = halfcheck("init", "my_softmax.cu", "--op", "softmax")
    assert run.err in (ROOT / "docs/own-kernels.md").read_text()
    manifest = json.loads(run.out)
    assert run.out in (ROOT / "docs/own-kernels.md").read_text()
    (tmp_path / "k.json").write_text(run.out)
    run = check("--kernel", "k.json", "--dtype", "bf16")
    assert "narrow_accumulator" in {case["cause"] for case in run.failures}
    (tmp_path / "fixed.json").write_text(json.dumps(manifest | {"defines": {"SUM": "float"}}))
    assert check("--kernel", "fixed.json", "--dtype", "bf16").code == 0


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("int x;", [], "defines no __global__ function"),
        ("__global__ void total(float* y) {}", ["--entry", "totl"], "did you mean 'total'"),
        ("\n__global__ void k(float* y) { oops; }", [], 'k.cu(2): error: identifier "oops"'),
        ("__global__ void k(float* y) {}", ["--out", "k.cu"], "overwrites nothing"),
    ],
)
def test_bad_input(halfcheck, tmp_path, text, flags, message):
    (tmp_path / "k.cu").write_text(text)
    run = halfcheck("init", "k.cu", "--op", "sum", *flags)
    assert (run.code, run.out, message in run.err) == (2, "", True), run.err
    assert (tmp_path / "k.cu").read_text() == text


def test_a_wider_output_and_weight_are_drafted(halfcheck, check, tmp_path):
    (tmp_path / "k.cu").write_text("""
#include <cuda_fp16.h>
__global__ void scale(const __half* x, const float* y, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = __half2float(x[i]) * y[i];
}""")
    assert halfcheck("init", "k.cu", "--op", "mul", "--out", "k.json").code == 0
    draft = json.loads((tmp_path / "k.json").read_text())
    assert (draft["dtypes"], draft["tensor_dtypes"]) == (["f16"], {"out": "f32", "y": "f32"})
    run = check("--kernel", "k.json", "--size", "smoke")
    assert run.code == 0, run.err


RMS_NORM = """(float* out, const float* x, const float* w, int cols) {
  x += blockIdx.x * cols, out += blockIdx.x * cols;
  float sum = 0;
  for (int i = 0; i < cols; ++i) sum += x[i] * x[i];
  for (int i = threadIdx.x; i < cols; i += blockDim.x)
    out[i] = x[i] * rsqrtf(sum / cols + 1e-5f) * WEIGHT;
}"""
BAG_SUM = """(float* out, const float* weight, const long* indices, const long* offsets,
    int n, int bags, int dim) {
  const int bag = blockIdx.x, end = bag + 1 < bags ? offsets[bag + 1] : n;
  for (int j = threadIdx.x; j < dim; j += blockDim.x) {
    float sum = 0;
    for (int i = offsets[bag]; i < end; ++i) sum += weight[indices[i] * dim + j];
    out[bag * dim + j] = sum;
  }
}"""
INDEX_ADD = """(float* out, const long* index, const __half* src, int n, int cols) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n * cols) atomicAdd(out + index[i / cols] * cols + i % cols, float(src[i]));
}"""


@pytest.mark.parametrize(
    ("op", "kernel", "expected"),
    [
        ("rms_norm", RMS_NORM.replace("WEIGHT", "(w ? w[i] : 1)"), {"requires": None}),
        ("rms_norm", RMS_NORM.replace("WEIGHT", "w[i]"), {"requires": "has(weight)"}),
        ("embedding_bag", BAG_SUM, {"requires": "mode == 'sum'"}),
        (
            "index_add",
            INDEX_ADD,
            {
                "args": ["out", "indices", "source", "i32:n", "i32:cols"],
                "out_starts_as": "x",
                "requires": None,
                "tensor_dtypes": {"out": "f32", "x": "f32"},
            },
        ),
    ],
    ids=["optional weight", "weight", "mode", "in place"],
)
def test_each_requirement_is_found_by_trial_and_listed(halfcheck, tmp_path, op, kernel, expected):
    (tmp_path / "k.cu").write_text(f"#include <cuda_fp16.h>\n__global__ void k{kernel}")
    run = halfcheck("init", "k.cu", "--op", op)
    draft = json.loads(run.out)
    assert {key: draft.get(key) for key in expected} == expected
    assert draft.get("requires", "") in run.err


def test_a_launcher_that_does_not_link_gives_way_to_its_kernel(halfcheck, tmp_path):
    (tmp_path / "k.cu").write_text("""
__global__ void total(const float* x, float* out, int cols) {}
int how_many();
void run(float* x, float* out, int cols) { total<<<how_many(), 96>>>(x, out, cols); }""")
    run = halfcheck("init", "k.cu", "--op", "sum")
    assert "no call of run compiled" in run.err and "No guess gave nearly right" in run.err
    assert json.loads(run.out)["entry"] == "total"


@pytest.mark.parametrize(
    ("file", "advice"),
    [("my_softmax.cu", "halfcheck init"), ("functions.json", "without --kernel")],
)
def test_a_file_that_is_no_manifest_gets_advice(halfcheck, file, advice):
    run = halfcheck("--kernel", EXAMPLES / file)
    assert (run.code, advice in run.err) == (2, True), run.err
