import json
import os
import subprocess

import jsonschema
import pytest
from conftest import ROOT

PYTHON = os.environ.get("HALFCHECK_TRITON_PYTHON", "")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="set HALFCHECK_TRITON_PYTHON to a Python with Triton 3.6"
)
EXAMPLES = ROOT / "configs/examples/triton"


def generate(recipe, folder, *flags):
    script = ROOT / "scripts/triton_manifest.py"
    command = [PYTHON, script, recipe, "--out", folder, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("op", ["softmax", "rms_norm", "matmul"])
def test_examples_pass(check, tmp_path, op, arch):
    done = generate(EXAMPLES / f"{op}.triton.json", tmp_path, "--arch", arch)
    assert done.returncode == 0, done.stderr
    schema = json.loads((ROOT / "configs/manifest.schema.json").read_text())
    jsonschema.validate(json.loads((tmp_path / "manifest.json").read_text()), schema)
    run = check("--kernel", "manifest.json", "--arch", arch)
    assert run.code == 0, run.err
    assert [result["verdict"] for result in run.report["results"]] == ["pass", "pass"]


@pytest.fixture
def recipe(tmp_path):
    """The softmax example without a mask, in a file that also needs PyTorch and a GPU."""
    lines = (EXAMPLES / "softmax.py").read_text().splitlines()
    lines[0] = "import torch; DEVICE = torch.cuda.current_device()"
    lines[-1] = lines[-1].replace(", mask=lanes < cols", "")
    lines.insert(6, "@triton.autotune(configs=for_this_gpu(), key=['cols'])")
    (tmp_path / "softmax.py").write_text("\n".join([*lines, "benchmark()"]))

    def write(**changes):
        original = json.loads((EXAMPLES / "softmax.triton.json").read_text())
        (tmp_path / "r.json").write_text(json.dumps(original | {"dtypes": ["f16"]} | changes))
        return tmp_path / "r.json"

    return write


def test_a_fault_names_its_python_line(check, tmp_path, recipe):
    assert generate(recipe(), tmp_path, "--arch", "sm_90").returncode == 0
    run = check("--kernel", "manifest.json", "--shape", "rows=2,cols=100")
    assert run.code == 1
    assert "softmax.py:14" in run.failures[0]["reason"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entry": "softmx"}, "did you mean 'softmax'"),
        ({"variants": []}, "must give BLOCK"),
        ({"args": ["out"]}, "'args' lists 1, for 3"),
        ({"constant": {}}, "did you mean 'constants'"),
    ],
)
def test_mistakes_in_a_recipe(tmp_path, recipe, change, message):
    done = generate(recipe(**change), tmp_path / "made")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "made").exists()


def test_several_launches_with_a_wide_output_and_profiler_hooks(check, tmp_path):
    (tmp_path / "k.py").write_text("""
import triton
import triton.language as tl

def describe(grid, kernel, args): return {}

@triton.jit(launch_metadata=describe)
def copy(to, source):
    tl.store(to + tl.program_id(0), tl.load(source + tl.program_id(0)))

@triton.jit
def accumulate(to, source, SCALE: tl.constexpr):
    tl.atomic_add(to + tl.program_id(0), SCALE * tl.load(source + tl.program_id(0)).to(tl.float32))
""")
    launches = [
        {"entry": "copy", "grid": ["n"], "args": ["out", "x"]},
        {"entry": "accumulate", "grid": ["n"], "args": ["out", "y"]},
    ]
    recipe = {"op": "add", "dtypes": "f16", "source": "k.py", "tensor_dtypes": {"out": "f32"}}
    for scale, code in [(1, 0), (2, 1)]:
        more = {"constants": {"SCALE": scale}, "launches": launches}
        (tmp_path / "r.json").write_text(json.dumps(recipe | more))
        done = generate(tmp_path / "r.json", tmp_path, "--arch", "sm_90")
        assert done.returncode == 0, done.stderr
        assert check("--kernel", "manifest.json", "--case", "add/f16/normal/n=40").code == code
