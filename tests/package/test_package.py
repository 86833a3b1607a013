"""Packs the build as it is, and uses the packages away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HALFCHECK_BUILD", ROOT / "build"))
MAIN_JOB = ("--op", "embedding_bag", "--dtype", "bf16", "--backend", "emulator")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def pack(generator, folder):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    return next(folder.glob("halfcheck*"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a space")
    tarball = pack("TGZ", tmp_path_factory.mktemp("tarball"))
    output("tar", "-xf", tarball, "-C", folder, "--strip-components=1")
    return folder


@pytest.fixture
def run(prefix, tmp_path):
    """With nothing in the environment, and only the package and Python on PATH."""
    path = f"{prefix}/bin:{Path(sys.executable).parent}"
    return lambda *command: output(*command, cwd=tmp_path, env={"PATH": path})


def test_the_tarball_runs_the_main_job_with_its_own_libraries(run, prefix):
    assert "PASS" in run("halfcheck", *MAIN_JOB)
    linked = output("ldd", (prefix / "bin/halfcheck").resolve(), env={})
    outside = re.findall(r"(\S+)\.so\S* => (?!" + re.escape(str(prefix)) + ")", linked)
    assert set(outside) <= {"libc", "libm", "libstdc++", "libgcc_s"}
    assert "libtbb" in linked


def test_an_example_imports_the_packaged_adapters(run, prefix):
    files = prefix / "share/halfcheck"
    assert f"{files}/scripts\n" in run("halfcheck", "doctor")
    spec = files / "configs/examples/functions.json"
    assert "PASS" in run("halfcheck", spec, "--op", "softmax", "--dtype", "f16", "--size", "smoke")


def test_a_command_finds_the_packaged_stand_ins(run):
    code = "from ctypes import *; n = c_int(); CDLL('libcudart.so').cudaGetDeviceCount(byref(n))"
    script = '"$@"; echo "exit $?"'
    command = ("halfcheck", "run", "--", "python3", "-c", f"{code}; print(n.value, 'device')")
    lines = run("/bin/sh", "-c", script, "-", *command).splitlines()
    assert (lines[0], lines[-1]) == ("1 device", "exit 4")


def test_links_and_schemas_stay_inside_the_package(prefix):
    files = prefix / "share/halfcheck"
    targets = [
        page.parent / link
        for page in files.rglob("*.md")
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    for path in (files / "configs/specs").iterdir():
        targets.append(path.parent / json.loads(path.read_text()).get("$schema", "."))
    assert len(targets) > 20
    assert [target for target in targets if not target.exists()] == []


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ver", ["verify"]),
        ("run --ar", ["--arch"]),
        ("merge --base", ["--baseline"]),
        ("merge --backe", []),
        ("--op dot,embedding_bag_b", ["dot,embedding_bag_backward"]),
        ("list --dtype = bf", ["bf16"]),
        ("--size s", ["smoke", "standard"]),
        ("explain rop", ["rope"]),
    ],
)
def test_completion_in_bash(run, prefix, words, expected):
    script = """source "$1"; shift; COMP_WORDS=(halfcheck "$@") COMP_CWORD=$#
        _halfcheck halfcheck "${!#}"; echo "${COMPREPLY[@]}" """
    completion = prefix / "share/bash-completion/completions/halfcheck"
    assert run("/bin/bash", "-c", script, "-", completion, *words.split()).split() == expected


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's dpkg-dev")
def test_the_deb(tmp_path):
    deb = pack("DEB", tmp_path)
    needs = {need.split()[0] for need in output("dpkg-deb", "-f", deb, "Depends").split(",")}
    assert needs == {"libc6", "libgcc-s1", "libstdc++6"}
    output("dpkg-deb", "-x", deb, tmp_path / "root")
    assert "PASS" in output(tmp_path / "root/usr/bin/halfcheck", *MAIN_JOB, env={})
    licences = {
        path.name for path in (tmp_path / "root/usr/share/doc/halfcheck/licences").iterdir()
    }
    libraries = (tmp_path / "root/usr/lib/halfcheck/lib").iterdir()
    assert {path.name.partition(".")[0] for path in libraries} <= licences
