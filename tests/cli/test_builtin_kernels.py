import random
import re
import subprocess

import pytest
from conftest import PROGRAM

LISTED = subprocess.check_output([PROGRAM, "list"], text=True).splitlines()
DTYPES = {line.split()[0]: set(line.split()[1:]) for line in LISTED}


def assert_passes(run):
    assert run.code == 0, (run.err, run.failures[:3])
    assert {result["verdict"] for result in run.report["results"]} == {"pass"}


@pytest.mark.parametrize("op", DTYPES)
def test_every_standard_case_passes(check, op):
    dtypes = DTYPES[op]
    run = check("--op", op, "--dtype", ",".join(sorted(dtypes)))
    assert_passes(run)
    assert {result["dtype"] for result in run.report["results"]} == dtypes
    for result in run.report["results"]:
        assert result.get("deterministic", True)
        assert result["case_counts"]["skip"] == 0
    # With one key, or two equal ones, grad_q is a difference of equal numbers.
    for case in run.cases:
        is_degenerate = op == "attention_backward" and re.search(r"kv_len=[12],", case["id"])
        assert case["verdict"] == "pass" or is_degenerate, case


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_100"])
def test_other_architectures_with_the_least_accurate_hardware(check, arch):
    run = check("--size", "smoke", "--arch", arch, "--worst-approx", "--unfused", "--seed", 7)
    assert run.code == 0, run.err
    assert run.report["backend"]["arch"] == arch


def test_fp8_products_are_skipped_before_sm_89(check):
    run = check("--op", "matmul,scaled_matmul", "--dtype", "e4m3", "--arch", "sm_80")
    assert run.code == 4
    assert all(case["verdict"] == "skip" and "arch >= 89" in case["reason"] for case in run.cases)


@pytest.mark.parametrize(
    ("case", "arch", "contract"),
    [
        ("matmul/f32/normal/m=33,k=200,n=17", "sm_80", "tf32"),
        ("scaled_matmul/e4m3/normal/m=33,k=200,n=17,out_dtype=f32", "sm_89", "fp8_mma"),
    ],
)
def test_a_contract_chooses_the_cheaper_path(check, case, arch, contract):
    plain = check("--case", case, "--arch", arch)
    cheap = check("--case", case, "--arch", arch, "--contract", contract)
    assert_passes(plain)
    assert_passes(cheap)
    assert cheap.cases[0]["max_ulp"] > 10 * plain.cases[0]["max_ulp"]


def test_fp8_conversions_without_the_instructions(check):
    assert_passes(check("--op", "cast,add,mul", "--dtype", "e4m3,e5m2", "--arch", "sm_80"))


@pytest.mark.parametrize("op", ["sum", "var", "cumsum", "softmax", "cross_entropy", "layer_norm"])
def test_rows_on_both_sides_of_each_change_of_thread_mapping(check, op):
    draw = random.Random(op)
    # In f16: a pack, eight lanes, a warp, a block's scan, a block's registers, and a split row.
    limits = [8, 64, 1024, 4096, 16384, 32768]
    widths = [limit + side * draw.randint(1, 17) for limit in limits for side in (-1, 1)]
    ids = [f"{op}/f16/normal/rows={draw.randint(2, 5)},cols={max(cols, 2)}" for cols in widths]
    run = check(*(word for case_id in ids for word in ("--case", case_id)))
    assert_passes(run)
    assert len(run.cases) == len(set(ids))


def near_a_tile_edge(draw, *edges):
    return draw.choice(edges) + draw.choice([-1, 0, 0, 1, 8])


def any_matmul(draw):
    m, k, n = (near_a_tile_edge(draw, 4, 16, 32, 64, 128, 192) for _ in range(3))
    flags = ",".join(f"trans_{side}={draw.choice(['true', 'false'])}" for side in "ab")
    dtype = draw.choice(["f32", "f16", "bf16", "e4m3"])
    return f"matmul/{dtype}/normal/batch={draw.randint(1, 2)},m={m},k={k},n={n},{flags}"


def any_attention(draw):
    q_len, kv_len = (near_a_tile_edge(draw, 4, 16, 32, 64, 128) for _ in range(2))
    dim = min(near_a_tile_edge(draw, 8, 64, 128, 256), 256)
    shape = f"batch=1,heads=2,kv_heads={draw.randint(1, 2)},q_len={q_len},kv_len={kv_len},dim={dim}"
    dtype = draw.choice(["f32", "f16", "bf16"])
    return f"attention/{dtype}/normal/{shape},is_causal={draw.choice(['true', 'false'])}"


@pytest.mark.parametrize("any_case", [any_matmul, any_attention])
def test_random_shapes_around_the_tiles(check, any_case):
    draw = random.Random(1)
    ids = {any_case(draw) + draw.choice(["", "", ",offset=1"]) for _ in range(60)}
    run = check(*(f"--case={case_id}" for case_id in ids))
    assert_passes(run)
    assert [case["verdict"] for case in run.cases] == ["pass"] * len(ids)


@pytest.mark.parametrize("n", [31, 1023, 1024, 2081, 32768, 70001])
def test_hot_rows_at_each_depth_of_partial_sums(check, n):
    case_id = f"index_add/f32/cancelling/rows=3,cols=4,n={n}"
    assert_passes(check("--case", case_id))


def test_host_randperm(halfcheck):
    run = halfcheck("--op", "randperm", "--impl", "host", "--json", "-")
    assert run.code == 0, run.err
    assert run.report["backend"]["kind"] == "host"
    assert any("bf16/limit/n=258," in case["id"] for case in run.cases)
    assert {case["verdict"] for case in run.cases} == {"pass"}
