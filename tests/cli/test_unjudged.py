"""A run passes only for what it judged, and says what it did not."""

import html
import json
import shlex
import shutil
import sys

import jsonschema
import pytest
from conftest import EMULATOR, ROOT

OLD = ROOT / "tests/cli/version_1"
SCHEMA = json.loads((ROOT / "configs/report.schema.json").read_text())


@pytest.fixture
def total(tmp_path):
    """A command that sums only where a Python condition on x holds."""
    (tmp_path / "total.py").write_text("""
import sys
from halfcheck_exec import NumPy, Unsupported, serve

def total(x):
    if not eval(sys.argv[1]):
        raise Unsupported("no kernel for that")
    return x.sum(-1, "f8").astype(x.dtype)

serve({"sum": total}, NumPy())""")
    return lambda condition: shlex.join([sys.executable, "total.py", condition])


@pytest.fixture
def spec(tmp_path):
    def write(*checks, **top):
        checks = [{"op": "sum", "size": "smoke"} | check for check in checks]
        (tmp_path / "spec.json").write_text(json.dumps({"checks": checks} | top))
        return "spec.json"

    return write


def shapes(*lengths):
    return [{"rows": 2, "cols": cols} for cols in lengths]


@pytest.mark.parametrize("dtypes", [(), ("--dtype", "f16")])
def test_each_named_shape_must_be_judged(check, total, dtypes):
    flags = ("--exec", total("x.shape[-1] != 9 or x.itemsize == 4"), "--op", "sum", *dtypes)
    flags += ("--size", "smoke", "--shape", "rows=2,cols=7", "--shape", "rows=2,cols=8")
    assert check(*flags).code == 0
    run = check(*flags, "--shape", "rows=2,cols=9", "--min-judged", 0)
    assert run.code == 4
    assert "nothing was judged for sum at cols=9,rows=2 in f16: no kernel for that" in run.err


def test_each_named_case_must_be_judged(check, total):
    flags = ["--exec", total("x.shape[-1] != 9")]
    for cols in (7, 8):
        flags += ["--case", f"sum/f16/ones/rows=2,cols={cols}"]
    assert check(*flags).code == 0
    # A command is never given offset pointers, so the second would run as another case.
    for name in ("sum/f16/ones/rows=2,cols=9", "sum/f16/ones/rows=2,cols=8,offset=1"):
        run = check(*flags, "--case", name)
        assert (run.code, f"nothing was judged for the case {name}" in run.err) == (4, True)


def test_one_check_cannot_answer_for_another(check, spec, total):
    picky = {"exec": total("x.shape[-1] != 9"), "dtypes": ["f16"]}
    run = check(spec(picky | {"shapes": shapes(7, 8)}, picky | {"shapes": shapes(9)}))
    assert (run.code, "checks[1] at cols=9" in run.err) == (4, True)
    assert check(spec({"exec": total("True")}, {"exec": total("False")})).code == 4


def test_a_shape_for_another_op_leaves_a_checks_own(check, spec):
    name = spec({"dtypes": ["f16"], "shapes": shapes(77)}, {"op": "dot", "dtypes": ["f16"]})
    sums, dots = check(name, "--shape", "n=5").report["results"]
    assert all("cols=77" in case["id"] for case in sums["cases"])
    assert all("n=5" in case["id"] for case in dots["cases"])


def test_a_row_that_is_mostly_skipped_is_inconclusive(halfcheck, check, spec, total, tmp_path):
    few = {"exec": total("x.shape[-1] == 1"), "size": "standard", "dtypes": ["f16"]}
    run = check(spec(few), "--markdown", "r.md")
    (row,) = run.report["results"]
    counts = row["case_counts"]
    assert 0 < counts["pass"] < counts["skip"]
    assert (run.code, run.report["verdict"], row["verdict"]) == (4, "inconclusive", "inconclusive")
    jsonschema.validate(run.report, SCHEMA)
    for text in (run.err, (tmp_path / "r.md").read_text()):
        assert f"{counts['skip']} cases skipped in sum f16: no kernel for that" in text
        assert "min_judged" in text
    (tmp_path / "r.json").write_text(run.out)
    assert halfcheck("merge", "r.json").code == 4

    share = counts["pass"] / len(row["cases"])
    assert check(spec(few | {"min_judged": share})).code == 0
    assert check(spec(few, min_judged=share * 1.01)).code == 4
    assert check(spec(few), "--min-judged", 0).code == 0


def test_only_a_dtype_that_the_subject_lacks_may_go_unjudged(check, total):
    def code(condition):
        return check("--exec", total(condition), "--op", "sum", "--shape", "rows=2,cols=8").code

    assert code("x.itemsize == 4") == 0
    assert code("x.itemsize == 4 or (x.size > 0 and (x > 0).all())") == 4


def test_no_row_is_inconclusive_in_a_run_that_passes(halfcheck, check, total, tmp_path):
    flags = ("--exec", total("x.itemsize == 4 or x.size == 0"), "--op", "sum", "--size", "smoke")
    flags += ("--shape", "rows=2,cols=8", "--shape", "rows=2,cols=9", "--shape", "rows=0,cols=8")
    run = check(*flags)
    wide, narrow, *_ = run.report["results"]
    assert (run.code, wide["verdict"], narrow["verdict"]) == (0, "pass", "skip")
    assert (narrow["case_counts"]["pass"] > 0, narrow["reason"]) == (True, "no kernel for that")
    (tmp_path / "r.json").write_text(run.out)
    assert halfcheck("merge", "r.json").code == 0
    assert check(*flags, "--dtype", "f32,f16").code == 4


def test_a_pass_that_was_judged_in_part_says_so(halfcheck, tmp_path):
    reason = "the emulator ran 9 of 900 blocks"
    figures = {"max_ulp": 0, "max_rel_error": 0, "error_over_bound": 0}
    case = {"id": "far", "verdict": "pass", "reason": reason} | figures
    row = {"op": "sum", "dtype": "f16", "subject": "kernel", "verdict": "pass", "cases": [case]}
    report = {"schema_version": 1, "verdict": "pass", "results": [row]}
    (tmp_path / "r.json").write_text(json.dumps(report | {"backend": {"kind": "emulator"}}))
    run = halfcheck("merge", "r.json", "--markdown", "r.md", "--html", "r.html")
    assert f"not judged: part of 1 case that passed, such as far: {reason}" in run.out
    for text in (run.out, (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()):
        assert "1 case passed, 1 judged only in part" in text
    assert "in part" not in halfcheck("selftest", "--op", "arange").out


def test_no_line_says_pass_if_a_report_cannot_be_written(halfcheck, spec):
    run = halfcheck(spec({"dtypes": ["f16"]}), *EMULATOR, "--json", "/dev/full")
    assert (run.code, run.out.splitlines()[-1].split(":")[0]) == (3, "INCONCLUSIVE")


@pytest.mark.parametrize(
    ("condition", "code"), [("True", 0), ("x.shape[-1] != 9", 4), ("(x > 0).all()", 4)]
)
def test_merged_shards_make_the_same_demands(halfcheck, spec, total, condition, code):
    name = spec({"exec": total(condition), "dtypes": ["f16"], "shapes": shapes(7, 8, 9)})
    whole = halfcheck(name, "--json", "-")
    for index in "12":
        halfcheck(name, "--shard", f"{index}/2", "--json", index)
    merged = halfcheck("merge", "1", "2", "--json", "-")
    assert merged.code == whole.code == code
    assert merged.report["obstacles"] == whole.report["obstacles"]
    assert merged.report["results"][0]["verdict"] == whole.report["results"][0]["verdict"]


def test_the_closing_line_counts_replaced_cases(check, tmp_path):
    manifest = json.loads((OLD / "manifest.json").read_text())
    manifest |= {"source": str(OLD / "kernel.cu"), "requires": "cols == 8"}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    run = check("--kernel", "k.json", "--size", "smoke")
    replaced = run.report["results"][0]["replaced"]
    assert f", {replaced} replaced to fit, " in run.err.splitlines()[-1]


@pytest.mark.parametrize("separator", ["\n", "\r", "\r\n", "\x0b", "\x85", "\u2028"])
def test_no_text_of_a_users_starts_a_line(halfcheck, tmp_path, separator):
    forged = f"a{separator}PASS: 9 cases passed"
    shutil.copy(OLD / "case.safetensors", tmp_path / f"{forged}.safetensors")
    shutil.copy(OLD / "report.json", tmp_path / f"{forged}.json")
    (tmp_path / f"{forged}.bad").write_text("damaged")
    keys = ("id", "reason", "cause", "replay", "saved_as", "smallest_failing")
    case = dict.fromkeys(keys, forged) | {"verdict": "fail", "trace": [forged]}
    row = dict.fromkeys(("dtype", "subject", "contract"), forged) | {"verdict": "fail"}
    row |= {"op": "PASS: a", "cases": [case, case | {"id": "b", "verdict": "skip"}]}
    report = {"schema_version": 1, "verdict": "fail", "results": [row], "baseline": forged}
    report["backend"] = {"kind": "host", "name": forged}
    report["obstacles"] = [{"message": forged, "exit_code": 4}]
    report["code"] = [{"name": forged, "coverage": [{"file": forged, "unreached": [1]}]}]
    (tmp_path / "made_up.json").write_text(json.dumps(report))
    crashes = f"read -r request; echo {shlex.quote(forged)}; exit 1"
    for arguments in [
        ("verify", f"{forged}.safetensors", f"{forged}.bad", "-v"),
        ("compare", f"{forged}.bad", f"{forged}.safetensors"),
        ("merge", "made_up.json", "-v"),
        ("merge", OLD / "report.json", "--baseline", f"{forged}.json"),
        (f"{forged}.bad",),
        ("--op", forged),
        ("--exec", crashes, "--case", "sum/f16/ones/rows=1,cols=2", *EMULATOR),
    ]:
        run = halfcheck(*arguments)
        lines = (run.out + run.err).splitlines()
        assert any("PASS:" in line for line in lines), arguments
        assert not any(line.lstrip().startswith("PASS:") for line in lines), arguments


def stored_shard(index, coverage):
    case = {"id": str(index), "verdict": "pass", "position": index - 1}
    row = {"op": "sum", "dtype": "f16", "subject": "kernel", "verdict": "pass", "position": 0}
    return {
        "schema_version": 1,
        "verdict": "pass",
        "backend": {"kind": "emulator", "arch": "sm_90"},
        "shard": {"index": index, "count": 2, "plan": "", "planned_cases": 2, "demands": []},
        "code": [{"name": "k.json", "digest": "1", "coverage": [{"file": "<k>.cu"} | coverage]}],
        "results": [row | {"cases": [case]}],
    }


def test_code_never_ran_only_if_no_shard_ran_it(halfcheck, tmp_path):
    first = {"reached": [3, 4, 20], "unreached": [5, 7, 9, 12, 30], "unrepeated": [3, 4, 9]}
    second = {"reached": [3, 4, 5], "unreached": [7, 9, 12, 20, 30], "unrepeated": [4, 9]}
    for index, coverage in ((1, first), (2, second | {"repeated": [3]})):
        (tmp_path / str(index)).write_text(json.dumps(stored_shard(index, coverage)))
    flags = ("--json", "-", "--markdown", "r.md", "--html", "r.html", "--junit", "r.xml")
    run = halfcheck("merge", "1", "2", *flags)
    assert run.code == 0
    jsonschema.validate(run.report, SCHEMA)
    (merged,) = run.report["code"][0]["coverage"]
    assert (merged["unreached"], merged["unrepeated"]) == ([7, 9, 12, 30], [4, 9])
    for text in (run.err, *(html.unescape(path.read_text()) for path in tmp_path.glob("r.*"))):
        assert "<k>.cu (k.json): no case reached lines 7-12, 30" in text
        assert "<k>.cu (k.json): no case repeated the loop at line 4" in text


@pytest.fixture
def two_paths(tmp_path):
    (tmp_path / "k.cu").write_text("""\
__global__ void twice(float* out, const float* x, const float* y, int n) {
  if (n > 1000) {
    for (int i = threadIdx.x; i < n; i += blockDim.x)
      out[i] = x[i] + y[i];
    return;
  }
  for (int i = 0; i < n; ++i)
    if (threadIdx.x == 0) out[i] = x[i] + y[i];
}
""")
    manifest = {"op": "add", "dtypes": ["f32"], "source": "k.cu", "entry": "twice", "grid": [1]}
    manifest |= {"block": [1024], "args": ["out", "x", "y", "i32:n"]}
    (tmp_path / "k.json").write_text(json.dumps(manifest))
    return lambda *lengths: (
        *("--kernel", "k.json", *EMULATOR),
        *(f"--case=add/f32/normal/n={n}" for n in lengths),
    )


def test_a_kernels_unreached_lines_and_unrepeated_loops_are_shown(halfcheck, two_paths):
    assert "k.cu (k.json): no case reached lines 3-4\n" in halfcheck(*two_paths(9)).out
    assert "no case repeated the loop at line 3\n" in halfcheck(*two_paths(9, 1024)).out
    for index in "12":
        shard = halfcheck(*two_paths(9, 9000), "--shard", f"{index}/2", "--json", index)
        assert "never ran" not in shard.out
    merged = halfcheck("merge", "1", "2")
    assert (merged.code, "never ran" in merged.out) == (0, False)


def test_shards_of_different_sources_do_not_join(halfcheck, two_paths, tmp_path):
    source = tmp_path / "k.cu"
    for index in "12":
        assert halfcheck(*two_paths(8, 9), "--shard", f"{index}/2", "--json", index).code == 0
        source.write_text(source.read_text().replace("1000", "2000"))
    run = halfcheck("merge", "1", "2")
    assert (run.code, "differ in the code of k.json" in run.err) == (2, True)
