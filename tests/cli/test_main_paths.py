"""Faults that small or ordinary inputs hide, planted in CUDA kernels."""

import json
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "sources/main_paths.cu"
LAUNCHES = {
    "matmul": {
        "requires": "batch == 1 && k <= 2048",
        "grid": ["cdiv(m, 32) * cdiv(n, 32)"],
        "block": [32, 8],
        "args": ["out", "a", "b", "i32:m", "i32:k", "i32:n"],
    },
    "softmax": {
        "grid": ["cols > 1024 ? min(rows, 132) : rows"],
        "block": [32],
        "args": ["out", "x", "i32:rows", "i32:cols"],
    },
    "attention": {
        "requires": "heads == kv_heads && kv_len > 0 && dim <= 128",
        "grid": ["batch * heads * q_len"],
        "block": [32],
        "args": ["out", "q", "k", "v", "i32:q_len", "i32:kv_len", "i32:dim", "f32:scale"],
    },
}


@pytest.fixture
def check_with(check, tmp_path):
    def run(op, fault):
        manifest = {"op": op, "dtypes": ["bf16"], "source": str(SOURCE), "entry": op}
        manifest |= LAUNCHES[op] | {"defines": {"FAULT": fault}}
        (tmp_path / "kernel.json").write_text(json.dumps(manifest))
        return check("--kernel", "kernel.json")

    return run


@pytest.mark.parametrize("op", LAUNCHES)
def test_the_sound_kernel_passes(check_with, op):
    run = check_with(op, "none")
    assert run.code == 0, (run.err, run.failures[:3])


@pytest.mark.parametrize(
    ("op", "fault", "shown_by"),
    [
        ("matmul", "stuck_tile", "m=256,k=1024,n=256"),
        ("matmul", "clamped_a", "/tail_terms/"),
        ("matmul", "clamped_b", "/tail_factors/"),
        ("softmax", "no_row_loop", "rows=272,cols=4096"),
        ("attention", "head_128", "q_len=256,kv_len=256,dim=128"),
        ("attention", "max_1e6", "/lowest_scores/"),
        ("attention", "max_1e30", "/lowest_scores/"),
    ],
)
def test_the_fault_fails(check_with, op, fault, shown_by):
    run = check_with(op, fault)
    assert run.code == 1, run.err
    assert any(shown_by in case["id"] for case in run.failures)
