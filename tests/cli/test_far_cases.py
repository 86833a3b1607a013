"""Tensors of over 2^31 and 2^32 elements, of which the emulator runs only some blocks."""

import json

import pytest
from conftest import ROOT

SOURCE = str(ROOT / "tests/cli/sources/far.cu")
FAR = 2**31
ELEMENTS = {"op": "gelu", "grid": "cdiv(n, 256)", "block": 256, "args": ["out", "x", "i64:n"]}
ROWS = {"op": "softmax", "block": 32, "args": ["out", "x", "i32:rows", "i32:cols"]}
TABLE = {"grid": "n", "block": 32, "index_dtypes": "i32"}
WIDE_OUT = {"tensor_dtypes": {"out": "f32"}}


def launch(entry, *more, **keys):
    return {"entry": entry, "grid": "cdiv(n, 256)", "block": 256, "args": ["out", *more]} | keys


# Each takes its type of offset in place of INDEX. With 64 bits it must pass.
KERNELS = {
    "direct": ELEMENTS | {"entry": "gelu_direct<INDEX>"},
    "reversed": ELEMENTS | {"entry": "gelu_reversed<INDEX>"},
    "grid-stride": ELEMENTS | {"entry": "gelu_strided<INDEX>", "grid": 2048},
    "in place": ELEMENTS
    | {"entry": "gelu_direct<INDEX>", "args": ["out", "out", "i64:n"], "out_starts_as": "x"},
    "two steps": {
        "op": "gelu",
        "launches": [launch("copy", "x", "i64:n"), launch("gelu_direct<INDEX>", "out", "i64:n")],
    },
    "a block a row": ROWS | {"entry": "softmax<INDEX>", "grid": "rows"},
    "persistent": ROWS | {"entry": "softmax<INDEX>", "grid": 1056},
    "three launches": {
        "op": "softmax",
        "scratch": {"tops": "f32:rows", "sums": "f32:rows"},
        "launches": [
            {"entry": "row_max", "grid": "rows", "block": 32, "args": ["tops", "x", "i32:cols"]},
            {
                "entry": "row_sum",
                "grid": "rows",
                "block": 32,
                "args": ["sums", "tops", "x", "i32:cols"],
            },
            launch(
                "normalise<INDEX>", "x", "tops", "sums", "i32:cols", grid=["rows", "cols / 256"]
            ),
        ],
    },
    "attention": {
        "op": "attention",
        "entry": "attention<INDEX, {dim}>",
        "grid": ["q_len / 32", "batch * heads"],
        "block": 32,
        "args": ["out", "q", "k", "v", "i32:kv_len", "f32:scale"],
    },
    "wmma": WIDE_OUT
    | {
        "op": "matmul",
        "entry": "matmul<INDEX>",
        "grid": ["n / 16", "m / 16", "batch"],
        "block": 32,
        "args": ["out", "a", "b", "i32:m", "i32:k", "i32:n"],
    },
    "gather": TABLE
    | {
        "op": "embedding",
        "entry": "embedding<INDEX>",
        "args": ["out", "weight", "indices", "i32:dim"],
    },
    "scatter": TABLE
    | WIDE_OUT
    | {
        "op": "embedding_backward",
        "entry": "embedding_backward<INDEX>",
        "args": ["out", "grad", "indices", "i32:dim"],
        "out_starts_as": "zeros",
    },
}
SUM_ATOMICALLY = WIDE_OUT | {
    "op": "sum",
    "entry": "sum_atomically<INDEX>",
    "grid": ["rows", "cols / 32"],
    "block": 32,
    "args": ["out", "x", "i32:cols"],
    "out_starts_as": "zeros",
}
DOT_ATOMICALLY = WIDE_OUT | {
    "op": "dot",
    "out_starts_as": "zeros",
    **launch("dot_atomically<INDEX>", "x", "y", "i64:n", "i64:incx", "i64:incy"),
}


@pytest.fixture
def far_cases(halfcheck, check, tmp_path):
    """A manifest's periodic cases past one limit, or all those of the built-in kernels."""

    def run(manifest=None, index="i64", dtype="f16", past=2**31):
        flags = []
        if manifest:
            text = json.dumps({"dtypes": dtype, "source": SOURCE} | manifest)
            (tmp_path / "k.json").write_text(text.replace("INDEX", index))
            flags = ["--kernel", "k.json"]
        op = ["--op", manifest["op"]] if manifest else []
        listed = halfcheck("list", "--cases", "--size", "full", "--dtype", dtype, *op).out.split()
        ids = [each for each in listed if "/periodic/" in each]
        if manifest:
            ids = {2**31: ids[: len(ids) // 2], 2**32: ids[len(ids) // 2 :]}[past]
        cases = check(*flags, *(word for each in ids for word in ("--case", each))).cases
        assert len(cases) == len(ids) > 0
        return cases

    return run


@pytest.mark.parametrize("name", KERNELS)
def test_only_a_32_bit_offset_fails(far_cases, name):
    for case in far_cases(KERNELS[name]):
        assert case["verdict"] == "pass", case
    for case in far_cases(KERNELS[name], "int"):
        assert (case["verdict"], case["cause"]) == ("fail", "out_of_bounds"), case
        assert "far.cu:" in case["reason"] and "offset -" in case["reason"]


@pytest.mark.parametrize("name", KERNELS)
def test_an_unsigned_offset_fails_past_2_to_the_32(far_cases, name):
    for case in far_cases(KERNELS[name], past=2**32):
        assert case["verdict"] == "pass", case
    for case in far_cases(KERNELS[name], "unsigned", past=2**32):
        # There the first launch reaches the end, and the second's values are right where they land.
        assert case["verdict"] == ("skip" if name == "two steps" else "fail"), case


def test_a_kernel_for_short_rows_gets_some_that_show_a_wrapped_offset(check, tmp_path):
    manifest = ROWS | {"dtypes": "f16", "source": SOURCE, "entry": "softmax<unsigned>"}
    manifest |= {"grid": "rows", "requires": "pattern == 'periodic' && cols <= 1024"}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    (case,) = check("--kernel", "k.json", "--size", "full").failures
    assert case["id"].endswith("cols=768") and "held in 32 bits" in case["reason"], case


@pytest.mark.parametrize("manifest", [SUM_ATOMICALLY, DOT_ATOMICALLY])
def test_loads_that_cannot_reach_an_inputs_end_fail_where_no_value_can_be_judged(
    far_cases, manifest
):
    case = far_cases(manifest, "unsigned", past=2**32)[0]
    assert case["cause"] == "lost_terms" and "no load can reach past" in case["reason"]
    assert far_cases(manifest, past=2**32)[0]["verdict"] == "skip"


@pytest.mark.parametrize(
    "manifest",
    [
        ELEMENTS | {"entry": "gelu_staged"},
        ELEMENTS
        | {"entry": "gelu_of_copy", "args": ["out", "x", "out", "i64:n"], "out_starts_as": "x"},
    ],
)
def test_an_input_that_is_read_by_other_means_is_no_false_alarm(far_cases, manifest):
    (case,) = far_cases(manifest, past=2**32)
    assert case["verdict"] == "pass", case


def test_a_pass_says_how_little_it_judged(far_cases):
    (case,) = far_cases(KERNELS["direct"])
    assert " of 8,912,897 blocks, and judged " in case["reason"]
    assert FAR < case["counts"]["unjudged"] < case["counts"]["elements"]


def test_an_offset_that_its_guard_turns_away_fails(far_cases):
    (case,) = far_cases(ELEMENTS | {"entry": "gelu_direct<int, size_t>"})
    assert case["cause"] == "unwritten"
    assert "far.cu:12" in case["reason"] and "past element 2,147,483," in case["reason"]
    (case,) = far_cases(ELEMENTS | {"entry": "gelu_direct<unsigned, size_t>"})
    assert case["verdict"] == "pass"


def test_an_offset_that_wraps_within_its_buffers_fails(far_cases):
    (case,) = far_cases(ELEMENTS | {"entry": "gelu_by_bytes", "grid": 65536})
    assert case["cause"] == "unwritten"


@pytest.mark.parametrize(
    "manifest",
    [
        ELEMENTS | {"entry": "gelu_wrapped"},
        ELEMENTS
        | {
            "op": "arange",
            "entry": "arange<int>",
            "args": ["out", "f32:start", "f32:step", "i64:n"],
        },
    ],
)
def test_a_wrong_value_far_out_fails(far_cases, manifest):
    (case,) = far_cases(manifest)
    assert case["verdict"] == "fail" and case["worst"]["index"][0] >= FAR


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (SUM_ATOMICALLY, "atomics"),
        (
            {"op": "gelu", "scratch": {"t": "u32:1"}, "zeroed": "t"}
            | launch("gelu_by_last_block", "x", "i64:n", "t"),
            "atomics",
        ),
        (
            {"op": "gelu", "scratch": {"t": "u32:1"}, "zeroed": "t"}
            | launch("gelu_in_turn", "x", "i64:n", "t"),
            "left out",
        ),
        (
            {
                "op": "gelu",
                "scratch": {"places": "i64:cdiv(n, 256)"},
                "launches": [
                    launch("number_blocks", block=1, args=["places", "i64:cdiv(n, 256)"]),
                    launch("gelu_placed", "x", "i64:n", "places"),
                ],
            },
            None,
        ),
        (ELEMENTS | {"entry": "gelu_strided<i64>", "grid": 1}, "too much"),
    ],
)
def test_a_sound_kernel_that_needs_all_its_blocks_has_no_false_alarm(far_cases, manifest, why):
    (case,) = far_cases(manifest)
    if why is None:  # Of the blocks that ran, a few find their places filled.
        assert case["verdict"] == "pass"
    else:
        assert case["verdict"] == "skip" and why in case["reason"]


def test_a_stray_access_shows_even_where_no_value_can_be_judged(far_cases):
    (case,) = far_cases(SUM_ATOMICALLY, "int")
    assert case["cause"] == "out_of_bounds"


def test_a_small_periodic_case_runs_whole(check, tmp_path):
    manifest = ELEMENTS | {"dtypes": "f16", "source": SOURCE, "entry": "gelu_direct<i64>"}
    flags = ("--kernel", "k.json", "--case", "gelu/f16/periodic/n=300000")
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    (case,) = check(*flags).cases
    assert case["verdict"] == "pass" and case["counts"].get("unjudged", 0) == 0
    (tmp_path / "k.json").write_text(json.dumps(manifest | {"grid": "n / 256"}))
    (case,) = check(*flags).cases
    assert case["cause"] == "unwritten" and case["worst"]["index"][0] >= 299776


def test_every_op_has_far_cases_and_the_builtin_kernels_never_fail_them(halfcheck, far_cases):
    cases = far_cases(dtype="bf16")
    ops = {
        each.split("/")[0] for each in halfcheck("list", "--cases", "--dtype", "bf16").out.split()
    }
    assert {case["id"].split("/")[0] for case in cases} == ops
    assert {case["verdict"] for case in cases} <= {"pass", "skip"}
    # The shuffle's blocks all depend on each other.
    assert ops - {case["id"].split("/")[0] for case in cases if case["verdict"] == "pass"} <= {
        "randperm"
    }


def declared(tmp_path, formula):
    shape = ["tokens", "width"]
    op = {"name": "mine", "dimensions": {"tokens": 9, "width": 96}, "inputs": {"x": shape}}
    op |= {"out": shape, "formula": [formula], "dtypes": ["f16"]}
    (tmp_path / "ops.json").write_text(json.dumps({"ops": [op]}))
    return "--ops", "ops.json", "--op", "mine", "--size", "full"


@pytest.mark.parametrize("index, code", [("i64", 0), ("int", 1), ("unsigned", 1)])
def test_a_declared_op_shows_a_32_bit_offset(halfcheck, check, tmp_path, index, code):
    flags = declared(tmp_path, "out = softmax(x, -1)")
    manifest = {"op": "mine", "source": SOURCE, "entry": f"softmax<{index}>", "dtypes": "f16"}
    manifest |= {"grid": "tokens", "block": 32, "args": ["out", "x", "i32:tokens", "i32:width"]}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    ids = [each for each in halfcheck("list", "--cases", *flags).out.split() if "periodic" in each]
    run = check(*flags[:2], "--kernel", "k.json", *(w for each in ids for w in ("--case", each)))
    assert (run.code, len(run.cases)) == (code, 2)


@pytest.mark.parametrize(
    "formula",
    [
        "out = x - mean(x, 0) - mean(x, 1)",
        "out = cumsum(cumsum(x, 0), 1)",
        "out = flip(flip(x, 0), 1)",
        "out = x / tokens / width",
        "out = where((arange(tokens)[:, None] < 100) & (arange(width) < 100), x, 0)",
    ],
)
def test_slices_that_are_not_alike_and_apart_never_repeat(halfcheck, tmp_path, formula):
    listed = halfcheck("list", "--cases", *declared(tmp_path, formula)).out
    assert "/normal/" in listed and "periodic" not in listed
