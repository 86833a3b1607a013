"""compare, on files that NumPy and the safetensors library write."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

WANT = np.random.default_rng(1).uniform(1, 2, (35, 4, 5))
GOT = WANT.astype(np.float16)


@pytest.fixture
def compare(halfcheck, tmp_path):
    def store(stem, contents):
        if isinstance(contents, dict):
            save_file(contents, tmp_path / f"{stem}.safetensors")
            return f"{stem}.safetensors"
        np.save(tmp_path / stem, contents)
        return f"{stem}.npy"

    return lambda got, want, *flags: halfcheck(
        "compare", store("got", got), store("want", want), "--json", "-", *flags
    )


def test_errors_are_in_ulp_of_got(compare):
    got = GOT.copy()
    got[1, 2, 3] += 3 * 2**-10
    run = compare(got, WANT)
    assert run.code == 0
    assert run.cases[0]["max_ulp"] == pytest.approx(abs(got - WANT).max() * 2**10)
    assert run.cases[0]["max_rel_error"] == pytest.approx((abs(got - WANT) / WANT).max())
    assert compare(got, WANT, "--max-ulp", 3.5).code == 0
    assert compare(got, WANT, "--max-ulp", 2).failures[0]["worst"]["index"] == [1, 2, 3]
    assert compare(got, WANT, "--rtol", 4e-3).code == 0
    assert compare(got, WANT, "--atol", 1e-3).code == 1


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4"])
def test_every_npy_layout(halfcheck, tmp_path, version, order, dtype):
    with (tmp_path / "got.npy").open("wb") as file:
        np.lib.format.write_array(file, GOT.astype(dtype, order=order), version)
    save_file({"out": GOT}, tmp_path / "want.safetensors")
    assert halfcheck("compare", "got.npy", "want.safetensors", "--max-ulp", 0).code == 0


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
)
def test_untyped_arrays_need_a_dtype(compare, name):
    got = WANT.astype(getattr(ml_dtypes, name))
    want = got.astype(np.float64)
    refused = compare(got, want)
    assert refused.code == 2
    assert "--dtype" in refused.err
    for stored in (got, got.view(f"u{got.itemsize}")):
        assert compare(stored, want, "--dtype", name, "--max-ulp", 0).code == 0


@pytest.mark.parametrize(
    ("got", "want", "code"),
    [
        ([1, np.nan, np.inf], [900, np.nan, np.inf], 0),
        ([1, np.inf], [1, 1e6], 0),
        ([1, np.nan], [1, 1], 1),
        ([1, 1], [1, np.nan], 1),
        ([1, np.inf], [1, 1], 1),
        ([1, np.inf], [1, -np.inf], 1),
        ([1, 65504], [1, 1e6], 1),
        ([1, 1], [[1, 1]], 1),
        ([0, 0], [1, 1], 0),
        (1, 1, 0),
        ([np.nan], [np.nan], 4),
        ([], [], 4),
    ],
)
def test_without_a_gate(compare, got, want, code):
    assert compare(np.array(got, np.float16), np.array(want, np.float64)).code == code


def test_tensors_are_matched_by_name(compare):
    both = {"a": GOT, "b": -GOT}
    assert [case["id"] for case in compare(both, both).cases] == ["a", "b"]
    assert compare(both, {"b": -WANT}).code == 4
    assert compare(both, {"b": -WANT}, "--tensor", "b", "--max-ulp", 0.5).code == 0
    assert compare(both, WANT).code == 2
    assert compare(both, WANT, "--tensor", "b", "--max-ulp", 0.5).code == 1
    assert compare(both, both, "--tensor", "c").code == 2


def test_integers_must_be_equal(compare):
    large = np.array([2**60, -1])
    assert compare(large, large).code == 0
    assert compare(large, large + np.array([1, 0])).code == 1
    assert compare(large > 0, large < 0).code == 1


def test_what_cannot_be_measured_is_refused(compare):
    assert "GOT WANT" in compare(WANT, GOT).err
    assert compare(GOT, WANT, "--dtype", "bf16").code == 2


def test_without_a_gate_nothing_is_called_a_pass(halfcheck, tmp_path):
    np.save(tmp_path / "got", GOT)
    np.save(tmp_path / "want", 2 * WANT)
    run = halfcheck("compare", "got.npy", "want.npy")
    assert (run.code, run.out.splitlines()[-1].split(":")[0]) == (0, "MEASURED")
    assert ("PASS" in run.out, run.out.splitlines()[1].split()[-1]) == (False, "measured")
    assert "PASS:" in halfcheck("compare", "got.npy", "got.npy", "--max-ulp", 0).out


def test_an_inconclusive_tensor_is_exit_4_beside_one_that_passes(compare):
    both = {"large": GOT, "small": GOT / 1000}
    run = compare(both, both, "--atol", 0.01)
    assert (run.code, [case["verdict"] for case in run.cases]) == (4, ["pass", "inconclusive"])
    assert "inconclusive: small" in run.report["reason"]
