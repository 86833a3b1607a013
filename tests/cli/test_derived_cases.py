"""The cases of a declared op find faults that only extreme inputs show."""

import json
import shlex
import sys

import numpy as np
import pytest
from conftest import ROOT
from safetensors.numpy import load_file, save_file

COMMAND = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/extreme_inputs.py")])
ROWS = ["rows", "cols"]
CACHE = ["pages", "page_size", "dim"]


def index(shape, kind, **parameters):
    return {"shape": shape, "type": "index", "values": {"kind": kind, **parameters}}


OPS = {
    "block_scale": {
        "dimensions": {"rows": 8, "cols": 64},
        "inputs": {"x": ROWS},
        "out": {"shape": ["rows", "cols / 32"], "type": "u8"},
        "requires": "cols % 32 == 0",
        "formula": [
            "top = amax(abs(reshape(x, rows, cols // 32, 32)), -1)",
            "out = where(isnan(top), 255, clamp(floor(log2(top)) + 119, 0, 254))",
        ],
    },
    "log_sum_exp": {
        "dimensions": {"rows": 8, "cols": 200},
        "inputs": {"x": ROWS},
        "out": ["rows"],
        "formula": ["out = logsumexp(x, -1)"],
    },
    "add_layer_norm": {
        "dimensions": {"rows": 8, "cols": 200},
        "inputs": {"x": ROWS, "residual": ROWS, "weight": ["cols"]},
        "out": ROWS,
        "formula": [
            "total = x + residual",
            "out = (total - mean(total, -1)) * rsqrt(var(total, -1) + 1e-5) * weight",
        ],
    },
    "paged_decode": {
        "dimensions": {"batch": 4, "width": 3, "pages": 14, "page_size": 8, "dim": 16},
        "inputs": {
            "q": ["batch", "dim"],
            "k": CACHE,
            "v": CACHE,
            "table": index(["batch", "width"], "distinct", high="pages"),
            "lengths": index(["batch"], "lengths", max="width * page_size"),
        },
        "out": ["batch", "dim"],
        "formula": [
            "keys = reshape(k[table], batch, -1, dim)",
            "used = arange(width * page_size) < lengths[:, None, None]",
            "scores = where(used, q[:, None] @ transpose(keys) * 0.25, -inf)",
            "out = softmax(scores, -1) @ reshape(v[table], batch, -1, dim)",
        ],
    },
}
FAULTS = [
    ("block_scale", "skips_nan"),
    ("log_sum_exp", "starts_at_zero"),
    ("log_sum_exp", "unguarded"),
    ("add_layer_norm", "eps_outside"),
    ("add_layer_norm", "one_pass"),
    ("paged_decode", "weights_unused"),
]
both_ways = pytest.mark.parametrize("way", ["formula", "reference"])


@pytest.fixture
def spec(tmp_path):
    def write(op, way="formula", kernel="mended", **changes):
        declared = {"name": op, **OPS[op], **changes}
        if way == "reference":
            del declared["formula"]
            declared["reference"] = f"{COMMAND} reference"
        checks = [{"op": op, "dtypes": ["f16"], "exec": f"{COMMAND} {kernel}"}]
        (tmp_path / "spec.json").write_text(json.dumps({"ops": [declared], "checks": checks}))
        return "spec.json"

    return write


@both_ways
@pytest.mark.parametrize(("op", "fault"), FAULTS)
def test_a_fault_is_caught_and_not_by_ordinary_inputs(check, spec, op, way, fault):
    run = check(spec(op, way, fault), "--size", "smoke")
    assert run.code == 1, run.err
    assert not [case["id"] for case in run.failures if "/normal/" in case["id"]]


@both_ways
@pytest.mark.parametrize("op", OPS)
def test_the_mended_kernel_passes_every_case(check, spec, op, way):
    run = check(spec(op, way), "--size", "standard" if way == "formula" else "smoke")
    assert [case["id"] for case in run.cases if case["verdict"] != "pass"] == []
    assert run.code == 0, run.err


def test_an_input_that_is_declared_finite_holds_no_nan(check, spec):
    inputs = {"x": {"shape": ROWS, "values": "finite"}}
    run = check(spec("block_scale", kernel="skips_nan", inputs=inputs), "--size", "smoke")
    assert run.code == 0, run.failures[:1]


@pytest.fixture
def verify(halfcheck, spec, tmp_path):
    """One sequence of nine keys, whose values are all 1, on pages 5 and 2."""

    def run(way, table=(5, 2, 0), length=9, out=1.0):
        cache = np.full((6, 8, 16), np.nan, np.float16)
        cache[5] = cache[2, 0] = 1
        tensors = {
            "q": np.ones((1, 16), np.float16),
            "k": cache,
            "v": cache.copy(),
            "table": np.array([table]),
            "lengths": np.array([length]),
            "out": np.full((1, 16), out, np.float16),
        }
        save_file(tensors, tmp_path / "case.safetensors", {"op": "paged_decode", "dtype": "f16"})
        return halfcheck("verify", "case.safetensors", "--ops", spec("paged_decode", way))

    return run


@both_ways
def test_a_stored_cache_may_hold_nan_where_it_is_unused(verify, way):
    assert verify(way).code == 0
    assert verify(way, out=np.nan).code == 1


@both_ways
@pytest.mark.parametrize("out", [1.0, np.nan])
@pytest.mark.parametrize(
    ("bad", "name"),
    [
        ({"table": (5, 6, 0)}, "table"),
        ({"table": (-(2**62), 2, 0)}, "table"),
        ({"length": 25}, "lengths"),
    ],
)
def test_a_stored_index_out_of_range_is_refused(verify, way, bad, name, out):
    run = verify(way, out=out, **bad)
    assert run.code == 2
    assert name in run.err + run.out


def test_a_stored_index_that_is_never_read_may_hold_anything(verify):
    assert verify("formula", table=(5, 2, 10**9)).code == 0


def test_values_that_give_bad_indices_are_the_specs_mistake(check, spec):
    inputs = OPS["paged_decode"]["inputs"] | {
        "table": index(["batch", "width"], "integers", low="pages", high="pages + 1")
    }
    run = check(spec("paged_decode", inputs=inputs), "--size", "smoke")
    assert run.code == 2
    assert "'values'" in run.err


def test_an_exported_cache_holds_nan_in_just_the_unused_slots(halfcheck, spec, tmp_path):
    case = "paged_decode/f16/unread_nan/batch=4,width=3,pages=14,page_size=8,dim=16"
    run = halfcheck("export", "--ops", spec("paged_decode"), "--case", case, "--out", "cases")
    assert run.code == 0, run.err
    (tensors,) = map(load_file, (tmp_path / "cases").glob("*.safetensors"))
    unused = np.ones((14, 8), bool)
    for pages, length in zip(tensors["table"], tensors["lengths"], strict=True):
        unused[pages[np.arange(length) // 8], np.arange(length) % 8] = False
    for cache in "kv":
        assert (np.isnan(tensors[cache]) == unused[..., None]).all()
