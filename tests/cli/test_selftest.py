import pytest


def test_every_faulty_variant_is_caught_and_no_sound_one_fails(halfcheck):
    run = halfcheck("selftest", "--seed", 23, "--json", "-")
    assert [case["id"] for case in run.failures] == []
    assert run.code == 0
    ops = {line.split()[0] for line in halfcheck("list").out.splitlines()}
    for sound in (True, False):
        tried = [case for case in run.cases if case["reason"].startswith("sound:") == sound]
        assert {case["id"].split("/")[0] for case in tried} == ops
        assert len(tried) >= 150


def test_the_table_sets_halfcheck_beside_assert_close(halfcheck):
    run = halfcheck("selftest", "--op", "dot", "--dtype", "f16", "--variant", "narrow pairs")
    row = next(line.split() for line in run.out.splitlines() if line.startswith("dot"))
    assert row[1] == "1/1"
    assert "assert_close" in run.out


@pytest.mark.parametrize("flags", [("--variant", "no such thing"), ("--dtype", "e2m1")])
def test_trying_nothing_is_no_pass(halfcheck, flags):
    assert halfcheck("selftest", "--op", "dot", *flags).code == 4
