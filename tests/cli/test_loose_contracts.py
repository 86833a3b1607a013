"""A sound kernel is judged on most of its cases, whatever its contract declares."""

import pytest

ROWS = [
    ("accumulator=f16", "f16", "matmul"),
    ("accumulator=bf16", "bf16", "dot,var"),
    ("fp8_mma", "e4m3", "sum"),
    ("tf32", "f32", "dot"),
    ("operands=bf16", "f16", "dot"),
]


@pytest.mark.parametrize(("contract", "dtype", "ops"), ROWS)
def test_most_cases_are_judged(check, contract, dtype, ops):
    run = check("--op", ops, "--dtype", dtype, "--contract", contract)
    assert run.code == 0
    for row in run.report["results"]:
        verdicts = [case["verdict"] for case in row["cases"]]
        assert verdicts.count("pass") > 0.6 * len(verdicts), row["op"]


def test_the_standard_cases_stay(check):
    flags = ("--op", "dot", "--dtype", "f16", "--size", "smoke")
    standard, loose = check(*flags), check(*flags, "--contract", "accumulator=f16")
    assert {case["id"] for case in standard.cases} < {case["id"] for case in loose.cases}
