"""export and verify, on files that the safetensors library reads and writes."""

import json
import shlex

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

X = np.linspace(-4, 4, 600).astype(np.float16).reshape(2, 3, 100)
TANH = np.tanh(X.astype(np.float64)).astype(np.float16)


@pytest.fixture
def save(tmp_path):
    def write(name, op, dtype="f16", attrs=None, **tensors):
        metadata = {"op": op, "dtype": dtype} | ({"attrs": json.dumps(attrs)} if attrs else {})
        save_file(tensors, tmp_path / f"{name}.safetensors", metadata)

    return write


@pytest.fixture
def verify(halfcheck):
    return lambda *flags: halfcheck("verify", ".", "--json", "-", *flags)


def add_dot_result(path):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    attrs, tensors = json.loads(metadata["attrs"]), load_file(path)
    x, y = (tensors[name][:: attrs["inc" + name]].astype(np.float64) for name in "xy")
    save_file(tensors | {"out": np.array(x @ y, np.float16)}, path, metadata)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_exported_cases_pass_once_all_have_results(halfcheck, verify, tmp_path):
    export = ("export", "--op", "dot", "--dtype", "f16", "--size", "smoke", "--out", "cases")
    assert halfcheck(*export).code == 0
    assert halfcheck(*export).code == 0
    *most, last = sorted((tmp_path / "cases").iterdir())
    assert verify().code == 4
    for path in most:
        add_dot_result(path)
    partly = verify()
    assert partly.code == 4
    assert last.name in partly.report["reason"]
    add_dot_result(last)
    whole = verify()
    assert (whole.code, len(whole.cases)) == (0, len(most) + 1)
    assert whole.report["backend"]["kind"] == "none"

    before = last.read_bytes()
    again = halfcheck(*export)
    assert (again.code, last.read_bytes()) == (2, before)
    assert "nothing was written" in again.err


def test_a_case_that_must_be_refused_is_not_exported_and_fails_if_stored(halfcheck, save, verify):
    run = halfcheck("export", "--case", "randperm/f16/limit/n=3000", "--out", "cases")
    assert run.code == 4
    assert "left out" in run.err
    save("a", "randperm", attrs={"n": 3000}, out=np.arange(3000).astype(np.float16)[None])
    assert verify().failures[0]["cause"] == "not_refused"


def test_hand_written_bags(save, verify):
    weight = np.arange(12).reshape(4, 3).astype(ml_dtypes.bfloat16)
    out = np.array([[3, 4, 5], [9, 10, 11]]).astype(ml_dtypes.bfloat16)
    bags = {"weight": weight, "indices": np.array([0, 2, 3]), "out": out}
    save("a", "Embedding_Bag", "torch.bfloat16", offsets=np.array([0, 2], np.int32), **bags)
    assert verify().code == 0
    save("a", "embedding_bag", "bf16", {"mode": "sum"}, offsets=np.array([0, 2]), **bags)
    assert verify().code == 1
    for offsets, cause in [([0, 2, 1], "less than"), ([0, 9], "past")]:
        save("a", "embedding_bag", "bf16", offsets=np.array(offsets), **bags)
        run = verify()
        assert (run.code, run.out) == (2, "")
        assert cause in run.err


@pytest.mark.parametrize(
    ("out", "cause"), [(TANH.ravel(), "wrong_shape"), (TANH.astype(np.float32), "wrong_dtype")]
)
def test_a_wrong_type_of_out_fails(save, verify, out, cause):
    save("a", "tanh", x=X, out=out)
    assert [case["cause"] for case in verify().failures] == [cause]


def test_an_attribute_outside_attrs_is_refused(verify, tmp_path):
    tensors = {"x": X.ravel(), "y": X.ravel()}
    save_file(tensors, tmp_path / "a.safetensors", {"op": "dot", "dtype": "f16", "incx": "2"})
    assert "attributes go in 'attrs'" in verify().err


def test_a_bad_file_hides_no_verdict(save, verify, tmp_path):
    save("good", "tanh", x=X, out=TANH)
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "good.safetensors").read_bytes()[:-1])
    run = verify()
    assert (run.code, run.cases[0]["verdict"]) == (2, "pass")
    assert "cut.safetensors: cut short" in run.report["reason"]
    save("wrong", "exp", x=X, out=TANH)
    assert verify().code == 1


def test_filters_and_replay(save, verify, halfcheck):
    save("good", "tanh", x=X, out=TANH)
    save("it's off", "tanh", "bf16", x=X.astype(ml_dtypes.bfloat16), out=X.astype("bfloat16"))
    assert verify("--dtype", "half").code == 0
    assert verify("--op", "tanh,exp", "--dtype", "f16").code == 4
    (failure,) = verify("--max-ulp", "2").failures
    replayed = halfcheck(*shlex.split(failure["replay"])[1:], "--json", "-")
    assert replayed.cases[0]["error_over_bound"] == failure["error_over_bound"]


def long_dot(save, name, n, out):
    x, y = np.random.default_rng(1).normal(size=(2, n)).astype(np.float16)
    save(name, "dot", x=x, y=y, out=np.array(out(x.astype(np.float64) * y), np.float16))


def test_an_inconclusive_file_is_exit_4_beside_one_that_passes(save, halfcheck):
    long_dot(save, "short", 8, np.sum)
    x = np.array([60000, 0.001, -60000], np.float16)
    save("cancels", "dot", x=x, y=np.ones_like(x), out=x[1, ...])
    run = halfcheck("verify", "short.safetensors", "cancels.safetensors")
    assert (run.code, "inconclusive: cancels.safetensors" in run.out) == (4, True)
    assert "PASS" not in run.out


@pytest.mark.parametrize("factor", [0.3, 0.5, 0.7, 1.3, 1.5, 1.7])
def test_a_lone_output_fits_no_lost_tail_by_chance(save, verify, factor):
    long_dot(save, "scaled", 8192, lambda terms: factor * terms.sum())
    assert [case["cause"] for case in verify().failures] == ["unknown"]


def test_linked_folders_are_followed_once(save, halfcheck, tmp_path):
    for folder in ("cases/real", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    save("cases/real/good", "tanh", x=X, out=TANH)
    save("elsewhere/wrong", "exp", x=X, out=TANH)
    links = {"cases/alias": "real", "cases/linked": "../elsewhere", "elsewhere/back": "../cases"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    run = halfcheck("verify", "cases", "--json", "-")
    assert {case["id"]: case["verdict"] for case in run.cases} == {
        "cases/real/good.safetensors": "pass",
        "cases/linked/wrong.safetensors": "fail",
    }
    (tmp_path / "elsewhere").rename(tmp_path / "moved")
    run = halfcheck("verify", "cases")
    assert (run.code, "cases/linked is a broken link" in run.out) == (4, True)


@pytest.mark.parametrize("name", ["llama-3.1", "run.v2"])
def test_a_broken_link_with_a_dot_may_have_been_a_folder(save, verify, tmp_path, name):
    save("good", "tanh", x=X, out=TANH)
    (tmp_path / name).symlink_to("unmounted")
    run = verify()
    assert (run.code, f"{name} is a broken link" in run.report["reason"]) == (4, True)


@pytest.mark.parametrize("k", [256, 512, 768, 1024, 1536, 2048])
def test_a_zeroed_row_passes_at_no_length_under_a_loose_contract(save, verify, k):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in [(64, k), (k, 64)])
    out = (a.astype(np.float64) @ b).astype(np.float16)
    out[5] = 0
    save("a", "matmul", a=a, b=b, out=out)
    assert verify("--contract", "accumulator=f16").code in (1, 4)


def test_a_users_own_id_and_seed_do_not_excuse_a_row(verify, tmp_path):
    x = np.random.default_rng(0).normal(size=(8, 4096))
    x[2] += 1e6
    x = x.astype(np.float32)
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    out = (centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)).astype(np.float32)
    out[2] = 0
    metadata = {"op": "layer_norm", "dtype": "f32", "id": "layer3", "seed": "0"}
    save_file({"x": x, "out": out}, tmp_path / "a.safetensors", metadata)
    run = verify()
    assert (run.code, "row from out[2, 0]" in run.report["reason"]) == (4, True)


@pytest.fixture
def exported(halfcheck, tmp_path):
    """Exports dots, and gives each its result."""

    def export(*flags, folder="cases"):
        flags = flags or ("--dtype", "f16", "--size", "smoke")
        assert halfcheck("export", "--op", "dot", *flags, "--out", folder).code == 0
        paths = sorted((tmp_path / folder).iterdir())
        with np.errstate(all="ignore"):
            for path in paths:
                add_dot_result(path)
        return paths

    return export


def test_each_missing_file_of_an_export_is_named(exported, verify, halfcheck, tmp_path):
    paths = exported()
    for path in paths:
        path.rename(tmp_path / "aside")
        run = verify()
        assert run.code == 4
        assert path.name in run.report["reason"]
        (tmp_path / "aside").rename(path)
    assert verify().code == 0
    for path in paths[1:]:
        path.unlink()
    assert verify().code == 4
    assert halfcheck("verify", paths[0]).code == 0


def test_exported_files_may_be_renamed_and_sorted_into_folders(exported, verify, tmp_path):
    (tmp_path / "cases/some").mkdir(parents=True)
    for number, path in enumerate(exported(folder="all")):
        path.rename(tmp_path / "cases" / ("some" if number % 2 else "") / f"{number}.safetensors")
    assert verify().code == 0


def test_another_copy_of_an_export_fills_no_gap(exported, verify):
    exported(folder="a")
    exported(folder="b")[2].unlink()
    assert "missing at least 1 file that `export` wrote: ./b/" in verify().report["reason"]


def test_a_second_export_keeps_the_first_ones_record(halfcheck, verify, tmp_path):
    first, second = (f"--case=dot/f16/ones/n={n}" for n in (5, 6))
    assert halfcheck("export", first, second, "--out", "cases").code == 0
    assert halfcheck("export", first, "--out", "cases").code == 0
    kept, lost = sorted((tmp_path / "cases").iterdir())
    add_dot_result(kept)
    lost.unlink()
    assert lost.name in verify().report["reason"]


def test_a_filter_asks_for_no_other_files(halfcheck, verify, tmp_path):
    cases = [f"--case=dot/{dtype}/ones/n=5" for dtype in ("f16", "f32")]
    assert halfcheck("export", *cases, "--out", "cases").code == 0
    kept, lost = sorted((tmp_path / "cases").iterdir())
    add_dot_result(kept)
    lost.unlink()
    assert (verify("--dtype", "f16").code, verify().code) == (0, 4)


@pytest.mark.parametrize("lost_op", ["exp", "tanh"])
def test_a_dtype_filter_hides_no_missing_op(halfcheck, verify, tmp_path, lost_op):
    cases = [
        f"--case={op}/{dtype}/normal/n={n}"
        for op in ("exp", "tanh")
        for dtype in ("bf16", "f16", "f32")
        for n in range(1, 13)
    ]
    assert halfcheck("export", *cases, "--out", "cases").code == 0
    for path in (tmp_path / "cases").glob("*-f16-*"):
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
        x = load_file(path)["x"]
        out = getattr(np, metadata["op"])(x.astype(np.float64)).astype(np.float16)
        save_file({"x": x, "out": out}, path, metadata)
    assert verify("--dtype", "f16").code == 0
    for path in (tmp_path / "cases").glob(f"{lost_op}-*"):
        path.unlink()
    run = verify("--dtype", "f16")
    assert (run.code, f"{lost_op}-f16-" in run.report["reason"]) == (4, True)


def test_an_export_for_a_loose_contract_can_pass(exported, verify, tmp_path):
    check = {"op": "dot", "dtypes": ["f16"], "contract": {"accumulator": "f16"}}
    (tmp_path / "spec.json").write_text(json.dumps({"checks": [check]}))
    exported("spec.json", "--size", "smoke")
    assert verify("--contract", "accumulator=f16").code == 0


def test_huge_periodic_cases_are_left_out(halfcheck, tmp_path):
    export = ("export", "--op", "arange", "--dtype", "f16", "--size", "full", "--out", "cases")
    run = halfcheck(*export)
    assert (run.code, run.err.count("periodic cases of arange in f16")) == (0, 1)
    assert not list((tmp_path / "cases").glob("*periodic*"))
    assert halfcheck(*export, "--shape", "n=5").code == 0
    assert list((tmp_path / "cases").glob("*periodic*"))
