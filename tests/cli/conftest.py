import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("HALFCHECK_PROGRAM", str(ROOT / "build/halfcheck"))
TORCH_PYTHON = os.environ.get("HALFCHECK_TORCH_PYTHON", str(ROOT / ".tools/torch/bin/python"))
NVCC = Path(os.environ.get("HALFCHECK_TEST_NVCC") or shutil.which("nvcc") or "nvcc").resolve()
EMULATOR = ("--backend", "emulator")


def nvcc(*arguments):
    """NVIDIA's wheels keep their libraries where nvcc does not look."""
    return [NVCC, f"-L{NVCC.parents[1] / 'lib'}", *arguments]


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return strict_json(self.out)

    @property
    def cases(self):
        return [case for result in self.report["results"] for case in result["cases"]]

    @property
    def failures(self):
        return [case for case in self.cases if case["verdict"] == "fail"]


@pytest.fixture
def halfcheck(tmp_path):
    """Runs the program in an empty folder."""

    def run(*arguments, **options):
        command = [PROGRAM, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=False, **options
        )
        return Run(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def check(halfcheck):
    """Runs a check on the emulator, with the JSON report on standard output."""
    return lambda *arguments, **options: halfcheck(*arguments, *EMULATOR, "--json", "-", **options)


def pytest_sessionfinish(session):
    """ctest must not show a module with a skipped test as passed."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.exitstatus == 0 and reporter.stats.get("skipped"):
        session.exitstatus = 77
