import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time

import jsonschema
import pytest
from conftest import PROGRAM, ROOT, strict_json

SCHEMA = json.loads((ROOT / "configs/report.schema.json").read_text())
FAULTY = str(ROOT / "kernels/faulty/half_accumulator.json")
SMALL = ("--op", "dot,sigmoid", "--dtype", "f16", "--size", "smoke", "--backend", "emulator")


def summing(*mode, dtype="f32"):
    command = shlex.join([sys.executable, str(ROOT / "tests/cli/commands/summing.py"), *mode])
    return "--op", "sum", "--dtype", dtype, "--exec", command


@pytest.fixture
def stored(tmp_path):
    def read(name):
        report = strict_json((tmp_path / name).read_text())
        jsonschema.validate(report, SCHEMA)
        return report

    return read


@pytest.fixture
def edit(tmp_path):
    def change(name, how):
        report = json.loads((tmp_path / name).read_text())
        how(report)
        (tmp_path / name).write_text(json.dumps(report))

    return change


def causes(run):
    return {case["cause"] for case in run.failures}


def test_a_loss_inside_the_bound_fails_the_baseline_and_a_gain_does_not(halfcheck, check):
    assert halfcheck(*summing("exact"), "--json", "exact.json").code == 0
    assert halfcheck(*summing("serial"), "--json", "serial.json").code == 0
    worse = check(*summing("serial"), "--baseline", "exact.json")
    assert (worse.code, causes(worse)) == (1, {"accuracy_loss"})
    assert check(*summing("exact"), "--baseline", "serial.json").code == 0


def test_a_narrowed_accumulator_fails_the_baseline_under_a_loose_contract(halfcheck, check):
    loose = ("--contract", "accumulator=f16", "--size", "smoke")
    assert halfcheck(*summing("serial", dtype="f16"), *loose, "--json", "base.json").code == 0
    run = check(*summing("narrow", dtype="f16"), *loose, "--baseline", "base.json")
    assert (run.code, causes(run)) == (1, {"accuracy_loss"})


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_the_baseline_tolerates_a_changing_order(halfcheck, check, dtype):
    assert halfcheck(*summing("atomic", "1", dtype=dtype), "--json", "base.json").code == 0
    for seed in "234":
        assert check(*summing("atomic", seed, dtype=dtype), "--baseline", "base.json").code == 0


def test_a_check_that_vanishes_or_becomes_a_skip_fails(halfcheck, check):
    halfcheck(*SMALL, "--json", "base.json")
    assert halfcheck(*SMALL, "--baseline", "base.json").code == 0
    run = check("--op", "dot", "--dtype", "f16", "--size", "smoke", "--baseline", "base.json")
    assert (run.code, causes(run)) == (1, {"vanished"})
    assert all(case["id"].startswith("sigmoid/") for case in run.failures)

    halfcheck(*summing("serial"), "--json", "sums.json")
    run = check(*summing("picky"), "--baseline", "sums.json")
    assert (run.code, causes(run)) == (1, {"vanished"})


def test_an_emulated_run_cannot_stand_in_for_a_gpu(halfcheck, edit, tmp_path):
    halfcheck(*SMALL, "--json", "base.json")
    edit("base.json", lambda report: report["backend"].update(kind="cuda"))
    run = halfcheck(*SMALL, "--baseline", "base.json", "--json", "new.json")
    assert run.code == 2
    assert "GPU" in run.err
    assert not (tmp_path / "new.json").exists()


def test_a_baseline_of_another_subject_is_refused(halfcheck, tmp_path):
    builtin = {"op": "sum", "dtypes": ["f32"], "size": "smoke"}
    command = builtin | {"exec": summing("exact")[-1]}
    dot = builtin | {"op": "dot"}

    def run(checks, *flags):
        (tmp_path / "spec.json").write_text(json.dumps({"backend": "emulator", "checks": checks}))
        return halfcheck("spec.json", *flags)

    assert run([builtin, dot], "--json", "base.json").code == 0
    for checks in ([command], [command, dot], [command | {"op": "mean"}]):
        for shard in ((), ("--shard", "2/2")):
            refused = run(checks, "--baseline", "base.json", *shard)
            assert (refused.code, "another subject" in refused.err) == (2, True)
    assert run([command], "--json", "other.json").code == 0
    assert halfcheck("merge", "other.json", "--baseline", "base.json").code == 2
    assert run([command, builtin, dot], "--baseline", "base.json").code == 0
    assert run([builtin], "--baseline", "base.json").code == 1


def test_a_command_on_the_cpu_cannot_stand_in_for_one_on_a_gpu(halfcheck, tmp_path):
    (tmp_path / "total.py").write_text("""
import os
from halfcheck_exec import NumPy, serve
serve({"sum": lambda x: x.sum(-1, "f8").astype(x.dtype)}, NumPy(device=os.environ["DEVICE"]))""")
    flags = (*summing()[:-1], f"{shlex.quote(sys.executable)} total.py", "--size", "smoke")

    def run(device, *more):
        return halfcheck(*flags, *more, env=os.environ | {"DEVICE": device}).code

    assert run("NVIDIA H100", "--json", "base.json") == 0
    assert run("NVIDIA H200", "--baseline", "base.json") == 0
    assert run("cpu", "--baseline", "base.json") == 2
    assert run("NVIDIA H100", "--shard", "1/2", "--json", "1.json") == 0
    assert run("cpu", "--shard", "2/2", "--json", "2.json") == 0
    assert halfcheck("merge", "1.json", "2.json").code == 2


def write_spec(folder, **check):
    checks = [{"op": "embedding_bag", "dtypes": ["f16"], "size": "smoke", **check}]
    (folder / "spec.json").write_text(json.dumps({"checks": checks}))
    return "spec.json"


def test_a_known_failure_is_shown_and_does_not_fail_the_run(check, tmp_path):
    run = check(write_spec(tmp_path, kernel=FAULTY, known_failure="adds in f16"))
    assert (run.code, run.report["verdict"]) == (0, "pass")
    assert {case["known_failure"] for case in run.failures} == {"adds in f16"}
    assert "known failure" in run.err
    jsonschema.validate(run.report, SCHEMA)


@pytest.mark.parametrize("limit", [{"cases": ["*/sparse/*"]}, {"causes": ["truncation"]}])
def test_a_failure_outside_the_known_ones_fails(check, tmp_path, limit):
    known = {"reason": "partly", **limit}
    assert check(write_spec(tmp_path, kernel=FAULTY, known_failure=known)).code == 1


def test_a_known_failure_hides_no_regression_and_no_broken_command(halfcheck, check, tmp_path):
    spec = write_spec(tmp_path, op="sum", known_failure="some cases")
    sound, narrow = (summing(mode)[-2:] for mode in ("serial", "narrow"))
    assert halfcheck(spec, *sound, "--json", "base.json").code == 0
    assert check(spec, *narrow).code == 0
    assert check(spec, *narrow, "--baseline", "base.json").code == 1
    refuses = """while read -r line; do echo '{"status": "error"}'; done"""
    assert check(spec, "--exec", refuses).code == 1


def test_a_bare_known_failure_covers_no_memory_fault(check, tmp_path):
    overrun = {"op": "dot", "kernel": str(ROOT / "kernels/faulty/wrong_width.json")}
    for known in ("rounds badly", {"reason": "rounds badly", "cases": ["*"]}):
        run = check(write_spec(tmp_path, **overrun, known_failure=known))
        assert (run.code, causes(run)) == (1, {"out_of_bounds"})
    known = {"reason": "overruns", "causes": ["out_of_bounds"]}
    assert check(write_spec(tmp_path, **overrun, known_failure=known)).code == 0


def flawed(fault):
    return "--exec", shlex.join([sys.executable, str(ROOT / "tests/cli/commands/flawed.py"), fault])


def test_a_known_failure_keeps_the_cause_of_the_baseline(halfcheck, check, tmp_path):
    spec = write_spec(tmp_path, op="sum", known_failure="inaccurate")
    flags = (spec, "--case", "sum/f16/ones/rows=2,cols=4099")
    assert halfcheck(*flags, *flawed("narrow_sum"), "--json", "base.json").code == 0
    assert check(*flags, *flawed("narrow_sum"), "--baseline", "base.json").code == 0
    assert check(*flags, *flawed("lost_tail")).code == 0
    run = check(*flags, *flawed("lost_tail"), "--baseline", "base.json")
    assert run.code == 1
    assert "failed as narrow_accumulator in the baseline" in run.failures[0]["reason"]


def test_an_unexpected_pass_is_reported(check, tmp_path):
    run = check(write_spec(tmp_path, known_failure="was broken"))
    assert (run.code, run.report["results"][0]["unexpected_pass"]) == (0, True)
    assert "UNEXPECTED PASS" in run.err


def test_determinism_fails_only_on_demand(check, tmp_path):
    assert check(*summing("atomic"), "--size", "smoke").code == 0
    run = check(*summing("atomic"), "--size", "smoke", "--deterministic")
    assert (run.code, causes(run)) == (1, {"not_deterministic"})
    assert "--deterministic" in run.failures[0]["replay"]
    spec = write_spec(tmp_path, op="sum", dtypes=["f32"], deterministic=True)
    assert check(spec, "--exec", summing("atomic")[-1]).code == 1
    assert check(spec, "--exec", summing("serial")[-1]).code == 0


def run_shards(halfcheck, count, *flags):
    names = [f"{index}.json" for index in range(1, count + 1)]
    codes = [
        halfcheck(*flags, "--shard", f"{index}/{count}", "--json", name).code
        for index, name in enumerate(names, 1)
    ]
    return names, codes


@pytest.mark.parametrize("count", [1, 3])
def test_merged_shards_equal_the_whole_run(halfcheck, stored, count):
    halfcheck(*SMALL, "--json", "whole.json")
    names, codes = run_shards(halfcheck, count, *SMALL)
    assert set(codes) == {0}
    assert all(stored(name)["shard"]["count"] == count for name in names)
    assert halfcheck("merge", *reversed(names), "--json", "merged.json").code == 0
    assert stored("merged.json")["results"] == stored("whole.json")["results"]


def test_shards_hold_equal_work(halfcheck, stored):
    names, _ = run_shards(halfcheck, 3, "--op", "exp,add", "--dtype", "bf16")
    sizes = [sum(row["counts"]["elements"] for row in stored(name)["results"]) for name in names]
    assert max(sizes) < 1.4 * min(sizes)


def test_merge_refuses_missing_doubled_and_mismatched_shards(halfcheck, edit):
    names, _ = run_shards(halfcheck, 2, *SMALL)
    halfcheck(*SMALL, "--json", "whole.json")
    for flag, value in (("--seed", "2"), ("--arch", "sm_80"), ("--max-ulp", "4")):
        halfcheck(*SMALL, flag, value, "--shard", "2/2", "--json", "other.json")
        run = halfcheck("merge", "1.json", "other.json")
        assert (run.code, "not shards of one run" in run.err) == (2, True), flag
    for files, message in (
        (["1.json"], "shard 2 of 2 is missing"),
        ([*names, "1.json"], "given twice"),
        (["1.json", "whole.json"], "not a shard"),
    ):
        run = halfcheck("merge", *files)
        assert (run.code, message in run.err) == (2, True), message
    edit("2.json", lambda report: report["results"][0]["cases"].pop())
    assert halfcheck("merge", *names).code == 2


@pytest.mark.parametrize("changed", ["main.py", "imported.py", "wrapper.sh", "k.so", "empty.py"])
def test_shards_of_different_programs_do_not_join(halfcheck, tmp_path, changed):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "k.so").write_text("a library")
    (folder / "empty.py").touch()
    (folder / "imported.py").write_text("def total(x): return x.sum(-1, 'f8').astype(x.dtype)\n")
    (folder / "main.py").write_text(
        "import halfcheck_exec as e, imported\ne.serve({'sum': imported.total}, e.NumPy())\n"
    )
    (folder / "wrapper.sh").write_text(f"date +%N > $1; {shlex.quote(sys.executable)} main.py\n")
    write_spec(folder, op="sum", dtypes=["f32"], exec="K=k.so sh wrapper.sh run.log empty.py")
    names, _ = run_shards(halfcheck, 2, "my project/spec.json")
    assert halfcheck("merge", *names).code == 0
    with (folder / changed).open("a") as file:
        file.write("# Edited.\n")
    assert halfcheck("my project/spec.json", "--shard", "2/2", "--json", "2.json").code == 0
    run = halfcheck("merge", *names)
    assert (run.code, "differ in the code of" in run.err) == (2, True)


@pytest.mark.parametrize(
    "mistake",
    [
        ("--op", "dto"),
        ("--dtyp", "f16"),
        ("missing.json",),
        ("--seed",),
        ("--baseline", "none"),
        ("--json", "2.json"),
        ("--junit", "2.json"),
    ],
)
def test_shards_that_exit_2_leave_no_older_report_to_merge(halfcheck, tmp_path, mistake):
    names, _ = run_shards(halfcheck, 2, *SMALL)
    older = (tmp_path / "2.json").read_text()
    for _ in range(2):
        # A flag with no value takes --json for one.
        assert halfcheck(*SMALL, "--shard", "2/2", *mistake, "--json", "2.json").code == 2
        assert halfcheck("merge", *names).code == 2
        assert (tmp_path / ".2.json.superseded").read_text() == older
    run_shards(halfcheck, 2, *SMALL)
    assert halfcheck("merge", *names).code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_a_failure_or_an_unjudged_op_survives_the_merge(halfcheck):
    names, codes = run_shards(halfcheck, 2, "--kernel", FAULTY, "--dtype", "f16", "--size", "smoke")
    assert 1 in codes
    assert halfcheck("merge", *names).code == 1
    names, _ = run_shards(halfcheck, 2, *SMALL, "--dtype", "e4m3")
    assert halfcheck("merge", *names).code == 4


def test_a_shard_may_lack_a_named_op_and_takes_the_whole_baseline(halfcheck, stored):
    halfcheck(*SMALL, "--json", "base.json")
    names, codes = run_shards(halfcheck, 4, *SMALL, "--baseline", "base.json")
    assert set(codes) == {0}
    assert min(len(stored(name)["results"]) for name in names) == 1
    assert halfcheck("merge", *names, "--baseline", "base.json").code == 0
    assert halfcheck(*SMALL, "--baseline", names[0]).code == 2


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0", "1/1000000"])
def test_a_bad_shard_is_exit_2(halfcheck, shard):
    assert halfcheck(*SMALL, "--shard", shard).code == 2


def test_merge_keeps_all_of_a_report(halfcheck, stored):
    halfcheck("--kernel", FAULTY, "--size", "smoke", "--backend", "emulator", "--json", "a.json")
    assert halfcheck("merge", "a.json", "--json", "b.json").code == 1
    assert stored("a.json") == stored("b.json")


def stop(folder, number):
    command = [PROGRAM, *summing("stalls"), "--json", "report.json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while not (folder / "stalled").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        return process.wait(timeout=30)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_report_marked_incomplete(halfcheck, tmp_path, stored, number):
    assert stop(tmp_path, number) != 0
    report = stored("report.json")
    assert report["incomplete"]
    assert report["verdict"] != "pass"
    assert report["case_counts"]["fail"] == 0 < report["case_counts"]["skip"]
    assert halfcheck("merge", "report.json").code == 3
    assert halfcheck(*SMALL, "--baseline", "report.json").code == 2


def test_a_report_tells_that_another_could_not_be_written(halfcheck, stored):
    assert halfcheck(*SMALL, "--json", "report.json", "--html", "/dev/full").code == 3
    assert stored("report.json")["exit_code"] == 3


def test_a_signal_ends_a_run_whose_reader_has_gone(tmp_path, stored):
    command = [PROGRAM, *summing("stalls"), "--json", "report.json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        while not (tmp_path / "stalled").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.stdout.close()
        process.terminate()
        assert process.wait(timeout=30) == -signal.SIGTERM
    assert stored("report.json")["incomplete"]


def test_a_kill_or_a_full_disk_sets_the_older_report_aside(halfcheck, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    limit = (resource.RLIMIT_FSIZE, (500, 500))
    for is_killed in (True, False):
        assert halfcheck(*SMALL, "--json", "report.json").code == 0
        older = (tmp_path / "report.json").read_text()
        if is_killed:
            stop(tmp_path, signal.SIGKILL)
        else:
            flags = (*SMALL, "--json", "report.json")
            assert halfcheck(*flags, preexec_fn=lambda: resource.setrlimit(*limit)).code == 3
        assert not list(tmp_path.glob("report*"))
        assert (tmp_path / ".report.json.superseded").read_text() == older


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[" * 100000,
        lambda text: '{"checks": []}',
        lambda text: text.replace('"schema_version":1', '"schema_version":99'),
        lambda text: text.replace('"verdict":"pass"', '"verdict":"fail"', 1),
        lambda text: text.replace('"elements":', '"elements":-'),
        lambda text: text.replace('"max_ulp":', '"max_ulp":"big","x":'),
    ],
)
def test_a_damaged_report_is_exit_2(halfcheck, tmp_path, damage):
    halfcheck(*SMALL, "--json", "report.json")
    path = tmp_path / "report.json"
    path.write_text(damage(path.read_text()))
    for run in (halfcheck("merge", path), halfcheck(*SMALL, "--baseline", path)):
        assert (run.code, "report.json" in run.err) == (2, True)


def test_an_absurdly_large_report_is_refused_unread(halfcheck, tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(1 << 40)
    run = halfcheck("merge", "huge.json")
    assert (run.code, "limit" in run.err) == (2, True)
