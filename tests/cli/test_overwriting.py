"""No command replaces a file that it could not write again."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import EMULATOR, PROGRAM, ROOT

OLD = ROOT / "tests/cli/version_1"
SMOKE = ("--op", "dot", "--dtype", "f16", "--size", "smoke", *EMULATOR)
FLAGS = ["--json", "--junit", "--markdown", "--html"]


@pytest.fixture
def unchanged(tmp_path):
    """Runs a command that must be exit 2 and leave the folder as it was."""

    def contents():
        return {path.name: path.exists() and path.read_bytes() for path in tmp_path.iterdir()}

    def run(*arguments):
        before = contents()
        command = [PROGRAM, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 2, done.stderr
        assert contents() == before
        return done.stderr

    return run


@pytest.mark.parametrize("flag", FLAGS)
def test_a_report_replaces_no_other_file(unchanged, tmp_path, flag):
    for name in ("spec.json", "manifest.json", "kernel.cu", "case.safetensors"):
        shutil.copy(OLD / name, tmp_path)
    (tmp_path / "other.json").write_text('{"schema_version": 1, "results": []}')
    (tmp_path / "pytest.xml").write_text('<testsuites name="halfcheck tests"/>')
    (tmp_path / "notes.md").write_text("## halfcheck: notes\n")
    (tmp_path / "link").symlink_to("spec.json")
    os.link(tmp_path / "kernel.cu", tmp_path / "hard")
    for path in sorted(tmp_path.iterdir()):
        assert f"{flag} will not replace {path.name}" in unchanged(flag, path.name, *SMOKE)
    unchanged("spec.json", f"{flag}=./spec.json")
    unchanged("verify", flag, "case.safetensors", OLD / "case.safetensors")
    unchanged("compare", flag, "kernel.cu", "case.safetensors", "case.safetensors")
    unchanged("merge", flag, "spec.json", OLD / "report.json")
    unchanged("selftest", flag, "spec.json", "--op", "arange")


@pytest.mark.parametrize("flag", FLAGS)
def test_a_report_replaces_an_empty_file_or_its_like(halfcheck, unchanged, tmp_path, flag):
    path = tmp_path / "report"
    path.touch(0o600)
    assert halfcheck("merge", OLD / "report.json", flag, path).code == 1
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert halfcheck(*SMOKE, flag, path).code == 0
    assert "softmax" not in path.read_text()
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    unchanged(*SMOKE, FLAGS[FLAGS.index(flag) - 1], path)
    path.write_text(path.read_text() + "<p>What a later step added</p>\n")
    unchanged(*SMOKE, flag, path)


def test_a_reformatted_baseline_can_be_written_again(halfcheck, tmp_path):
    report = json.loads((OLD / "report.json").read_text())
    (tmp_path / "r").write_text(json.dumps(report, indent=2, sort_keys=True), "utf-8-sig")
    assert halfcheck(*SMOKE, "--json", "r").code == 0


def test_a_report_replaces_no_report_that_the_command_needs(halfcheck, unchanged, tmp_path):
    halfcheck(*SMOKE, "--json", "base.json")
    (tmp_path / "link").symlink_to("base.json")
    os.link(tmp_path / "base.json", tmp_path / "hard")
    for name in ("base.json", "./base.json", "link", "hard"):
        assert "twice" in unchanged(*SMOKE, "--baseline=base.json", "--json", name)
        assert "twice" in unchanged("merge", "base.json", "--json", name)
    for index in "12":
        halfcheck(*SMOKE, "--shard", f"{index}/2", "--json", f"{index}.json")
    assert "shard" in unchanged("merge", "--json", "1.json", "2.json")


def test_only_a_command_that_reports_moves_an_older_report(halfcheck, unchanged, tmp_path):
    halfcheck(*SMOKE, "--json", "r")
    unchanged("list", "--json", "r")
    assert halfcheck("--json", "r", "--help").code == 0
    assert (tmp_path / "r").exists()
    assert ".r.superseded" in halfcheck("--json", "r", "--op", "dto").err


def test_two_reports_cannot_share_a_place(halfcheck, unchanged, tmp_path):
    (tmp_path / "link").symlink_to("r")
    for one, other in (("r", "./r"), ("r", "link"), ("-", "/dev/stdout"), ("/dev/fd/1", "-")):
        assert "both" in unchanged(*SMOKE, "--json", one, "--html", other)
    assert halfcheck(*SMOKE, "--json", "/dev/null", "--html", "/dev/null").code == 0


def test_a_link_stays_a_link(halfcheck, tmp_path):
    (tmp_path / "link").symlink_to("r")
    for _ in range(2):
        assert halfcheck(*SMOKE, "--json", "link").code == 0
        assert (tmp_path / "link").is_symlink()
        assert json.loads((tmp_path / "r").read_text())["verdict"] == "pass"


@pytest.mark.parametrize(
    "tail",
    [
        "- >> log",
        "/dev/stdout >> log",
        "/dev/stderr 2>> log",
        "/dev/fd/3 3>> log",
        "/proc/self/fd/1 >> log",
        "/proc/$$/fd/4",
        "to_stdout >> log",
        "log >> log",
        "/dev/stdout | cat >> log",
        ">(cat >> log); wait $!",
    ],
)
def test_a_stream_is_added_to(tmp_path, tail):
    (tmp_path / "log").write_text("before\n")
    (tmp_path / "to_stdout").symlink_to("/dev/stdout")
    script = f"exec 4>> log; {shlex.join([PROGRAM, *SMOKE])} --markdown {tail}; echo after >&4"
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    log = (tmp_path / "log").read_text()
    assert log.startswith("before\n## ✅ halfcheck: pass")
    assert log.endswith("\nafter\n")


def test_a_descriptor_that_is_not_open_for_writing_is_exit_3(halfcheck, tmp_path):
    (tmp_path / "input").write_text("kept")
    with (tmp_path / "input").open() as file:
        assert halfcheck(*SMOKE, "--json", "/dev/stdin", stdin=file).code == 3
    assert halfcheck(*SMOKE, "--json", "-", "--html", "/dev/fd/3").code == 3
    assert (tmp_path / "input").read_text() == "kept"


def test_a_file_that_appears_during_the_run_is_kept(halfcheck, tmp_path):
    command = """echo mine > r; while read -r line; do echo '{"status": "unsupported"}'; done"""
    assert halfcheck(*SMOKE, "--exec", command, "--json", "r").code == 3
    assert (tmp_path / "r").read_text() == "mine\n"


def test_only_markdown_is_offered_for_appending(unchanged, tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert [flag for flag in FLAGS if ">>" in unchanged(*SMOKE, flag, "mine")] == ["--markdown"]


def test_two_checks_of_one_case_save_both_failures(check, tmp_path):
    (tmp_path / "f.py").write_text("""
import sys
from halfcheck_exec import NumPy, serve
serve({"sum": lambda x: x.sum(-1) + int(sys.argv[1])}, NumPy())""")
    each = {"op": "sum", "dtypes": ["f16"], "size": "smoke"}
    checks = [each | {"exec": shlex.join([sys.executable, "f.py", error])} for error in "12"]
    (tmp_path / "spec.json").write_text(json.dumps({"checks": checks}))
    saved = [
        tmp_path / case["saved_as"] for case in check("spec.json", "--save-failures", "d").failures
    ]
    assert len({path.read_bytes() for path in saved}) == len(saved) > 2


def test_launch_and_init_replace_no_source(unchanged, tmp_path):
    for name in ("manifest.json", "kernel.cu", "case.safetensors", "report.json"):
        shutil.copy(OLD / name, tmp_path)
    (tmp_path / "link").symlink_to("kernel.cu")
    for name in ("manifest.json", "kernel.cu", "link", "report.json"):
        launch = ("launch", "manifest.json", "case.safetensors", *EMULATOR)
        assert "will not replace" in unchanged(*launch, "--out", name)
        assert "exists" in unchanged("init", "kernel.cu", "--op", "softmax", "--out", name)
