import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT

SELECT = ("--op", "index_select", "--dtype", "f16")


def moody(behaviour):
    return shlex.join([sys.executable, str(ROOT / "tests/cli/commands/moody.py"), behaviour])


def case(n):
    return "--case", f"index_select/f16/every_value/rows=5,cols=3,n={n}"


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    assert not list(scratch.iterdir())
    pids = lines(tmp_path / "starts") + lines(tmp_path / "sleepers")
    assert eventually(lambda: all(map(has_ended, pids)))


def test_a_sound_command_starts_once_and_is_named(check, tmp_path):
    run = check("--exec", moody("sound"), *SELECT)
    assert run.code == 0
    assert {case["verdict"] for case in run.cases} == {"pass"}
    assert not any("offset=1" in case["id"] for case in run.cases)
    assert set(lines(tmp_path / "index_dtypes")) == {"int64", "int32"}
    assert len(lines(tmp_path / "starts")) == len(lines(tmp_path / "farewells")) == 1
    assert run.report["backend"]["kind"] == "exec"
    assert run.report["backend"]["commands"] == [
        {"command": moody("sound"), "framework": "Moody", "version": "1.5", "device": "abacus"}
    ]
    assert "(Moody 1.5, abacus)" in run.err.splitlines()[-1]
    assert "emulator" not in run.err


def test_a_request_lists_every_attribute(check, tmp_path):
    check("--exec", moody("sound"), "--case", "embedding_bag/bf16/normal/dim=33,bags=8,mode=sum")
    request = json.loads(lines(tmp_path / "requests")[0])
    assert Path(request.pop("input")).is_absolute()
    assert Path(request.pop("output")).is_absolute()
    assert request == {
        "op": "embedding_bag",
        "dtype": "bf16",
        "attrs": {"mode": "sum", "padding_idx": None, "include_last_offset": False},
        "out": {"dtype": "bf16", "shape": [8, 33]},
        "outputs": {"out": {"dtype": "bf16", "shape": [8, 33]}},
    }


@pytest.mark.parametrize(
    ("behaviour", "cause", "words"),
    [
        ("crash", "crash", "the command"),
        ("exit", "crash", "exited with status 0"),
        ("hang", "hang", "--timeout of 2 s"),
        ("no_status", "hang", '{"result": "ok"}'),
        ("no_file", "bad_answer", "no file"),
        ("stale_file", "bad_answer", "no file"),
        ("pipe_for_file", "bad_answer", "no file"),
        ("corrupt_file", "bad_answer", "out.safetensors"),
        ("wrong_name", "bad_answer", "no tensor named 'out'"),
    ],
)
def test_a_breakdown_fails_one_case_and_restarts(check, tmp_path, behaviour, cause, words):
    one_core = {min(os.sched_getaffinity(0))}  # Keeps the cases in order.
    run = check(
        *("--exec", moody(behaviour), "--timeout", 2, *case(1), *case(2), *case(3)),
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert run.code == 1
    assert [case["verdict"] for case in run.cases] == ["pass", "fail", "pass"]
    assert run.failures[0]["cause"] == cause
    for text in (words, "a clue on stdout", "a clue on stderr"):
        assert text in run.failures[0]["reason"]
        assert text in run.err
    assert "\x1b" not in run.err
    assert len(lines(tmp_path / "starts")) == 2


@pytest.mark.parametrize("behaviour", ["error", "wrong_shape", "wrong_dtype"])
def test_a_wrong_answer_fails_without_a_restart(check, tmp_path, behaviour):
    run = check("--exec", moody(behaviour), *case(2), *case(3))
    assert run.code == 1
    assert [case.get("cause") for case in run.cases] == [behaviour, None]
    assert len(lines(tmp_path / "starts")) == 1


def test_unsupported_is_a_skip_and_never_a_pass(check):
    run = check("--exec", moody("unsupported"), *case(2))
    assert run.code == 4
    assert (run.cases[0]["verdict"], run.cases[0]["reason"]) == ("skip", "not today")


def test_only_an_error_is_a_refusal(check):
    too_long = ("--case", "randperm/bf16/limit/n=258")
    assert check("--exec", moody("sound"), *too_long).code == 0
    assert check("--exec", "read -r request; exit 1", *too_long).code == 1


def test_a_crash_on_the_first_case_is_a_failure(check):
    run = check("--exec", moody("crash"), *case(2))
    assert (run.code, run.failures[0]["cause"]) == (1, "crash")


@pytest.mark.parametrize(
    ("command", "words"),
    [("no-such-program", "not found"), (f"{sys.executable} -c 'import absent'", "No module named")],
)
def test_a_command_that_cannot_start_is_exit_3(check, tmp_path, command, words):
    run = check("--exec", f"echo $$ >> starts; {command}", *SELECT)
    assert run.code == 3
    assert not run.failures
    assert words in run.err
    assert len(lines(tmp_path / "starts")) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing(tmp_path, number):
    with subprocess.Popen(
        [PROGRAM, "--exec", moody("hang"), *case(2), "--json", "report.json"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert eventually(lambda: lines(tmp_path / "sleepers"))
        process.send_signal(number)
        assert process.wait() == -number
    assert [path.name for path in tmp_path.glob("report*")] == ["report.json"]


def test_a_closed_output_leaves_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [PROGRAM, "--exec", moody("sound"), *SELECT]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, check=False)
    os.close(writer)
    assert done.returncode == -signal.SIGPIPE


def test_a_spec_runs_its_command_in_its_folder_and_replays(check, tmp_path):
    folder = tmp_path / "it's a folder"
    folder.mkdir()
    select = {"op": "index_select", "dtypes": ["f16"], "size": "smoke"}
    checks = [select | {"exec": moody("error"), "shapes": [{"n": 2}]}, select]
    (folder / "spec.json").write_text(json.dumps({"checks": checks}))
    run = check("it's a folder/spec.json")
    assert [result["verdict"] for result in run.report["results"]] == ["fail", "pass"]
    assert "not on a GPU, and by `cd " in run.err
    replay = subprocess.run(run.failures[0]["replay"], shell=True, cwd=tmp_path, check=False)
    assert replay.returncode == 1
    assert len(lines(folder / "starts")) == 2


@pytest.mark.parametrize(
    "flags",
    [
        ("--exec", " "),
        ("--exec", "cat", "--impl", "host"),
        ("--exec", "cat", "--timeout", "0"),
        ("--exec", "cat", "--timeout", "nan"),
    ],
)
def test_bad_flags_are_exit_2(halfcheck, flags):
    assert halfcheck(*flags).code == 2


def test_sums_of_nothing_do_not_stand_for_a_skipped_op(check, tmp_path):
    (tmp_path / "only_empty.py").write_text("""
from halfcheck_exec import NumPy, Unsupported, serve

def total(x):
    if x.size:
        raise Unsupported("no such kernel")
    return x.sum(-1)

serve({"sum": total}, NumPy())""")
    flags = ("--exec", f"{shlex.quote(sys.executable)} only_empty.py", "--op", "sum")
    empty = ("--case", "sum/f16/normal/rows=3,cols=0")
    assert check(*flags, *empty).code == 0
    assert check(*flags, *empty, "--case", "sum/f16/normal/rows=3,cols=5").code == 4


def function(tmp_path, op, parameters):
    (tmp_path / "f.py").write_text(f"""
from halfcheck_exec import NumPy, Unsupported, serve

def f({parameters}):
    raise Unsupported("it was called")

serve({{"{op}": f}}, NumPy())""")
    return "--exec", f"{shlex.quote(sys.executable)} f.py", "--op", op, "--dtype", "f16"


@pytest.mark.parametrize(
    ("op", "parameters", "name"),
    [
        ("attention", "q, k, v, causal=False, scale=None", "mean 'is_causal'"),
        ("attention", "q, k, v, causal, scale", "mean 'is_causal'"),
        ("attention", "q, k, v, is_causal, sm_scale=None", "mean 'scale'"),
        ("rms_norm", "x, w, eps", "mean 'weight'"),
        ("rms_norm", "x, eps, w=None", "mean 'weight'"),
        ("rms_norm", "x, gamma, eps", "it has x, weight, eps"),
        ("rms_norm", "x, weight=None, epsilon=0.1", "mean 'eps'"),
    ],
)
def test_a_misnamed_parameter_is_an_error_with_the_right_name(
    check, tmp_path, op, parameters, name
):
    run = check(*function(tmp_path, op, parameters), "--size", "smoke")
    assert (run.code, run.failures) == (2, [])
    assert name in run.report["reason"]
    assert name in run.err


def test_no_known_failure_covers_a_misnamed_parameter(check, tmp_path):
    known = {"reason": "raises on some shapes", "causes": ["error"]}
    spec = {"checks": [{"op": "rms_norm", "size": "smoke", "known_failure": known}]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    assert check("spec.json", *function(tmp_path, "rms_norm", "x, w, eps")).code == 2


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("matmul", "a, b, out=None, block=64, config=None"),
        ("softmax", "x, acc_dtype='f4', block_shape=(8, 8), d=-1"),
    ],
)
def test_a_function_may_have_parameters_of_its_own(check, tmp_path, op, parameters):
    run = check(*function(tmp_path, op, parameters), "--size", "smoke")
    assert (run.code, run.failures) == (4, [])
    assert "it was called" in run.err


def test_the_ops_that_a_command_lacks_hide_no_other_reason(check, tmp_path):
    run = check(*function(tmp_path, "rms_norm", "x")[:2], "--dtype", "f16", "--size", "smoke")
    reasons = [line for line in run.err.splitlines() if line.startswith("not judged: ")]
    assert reasons[0].endswith("no function for this op, only for rms_norm")
    assert any("no parameter 'eps'" in line for line in reasons)


@pytest.mark.parametrize(
    "command",
    [
        "read -r request; printf x | cat > /dev/full",
        f"{shlex.quote(sys.executable)} full.py",
    ],
)
def test_a_command_on_a_full_disk_is_exit_3(check, tmp_path, command):
    (tmp_path / "full.py").write_text("""
from halfcheck_exec import NumPy, serve
serve({"index_select": lambda **_: open("/dev/full", "wb", 0).write(b"x")}, NumPy())""")
    run = check("--exec", command, *case(2), env=os.environ | {"LC_ALL": "C"})
    assert (run.code, run.failures) == (3, [])
