"""Runs the commands of the shipped pipelines, with each system's variables filled in."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT

FAULTY = str(ROOT / "kernels/faulty/half_accumulator.json")
SBATCH = """#!/bin/bash
status=0
for task in 1 2 3 4; do SLURM_ARRAY_TASK_ID=$task sh -c "${*: -1}" || status=$?; done
exit $status
"""


def commands_in(path):
    return re.findall(r"- (?:run: )?(halfcheck .*)", (ROOT / path).read_text())


def github():
    shard, merge = commands_in("configs/ci/github-actions.yml")
    return [shard.replace("${{ matrix.shard }}", index) for index in "1234"] + [merge]


def gitlab():
    shard, merge = commands_in("configs/ci/gitlab-ci.yml")
    return [f"CI_NODE_INDEX={index} CI_NODE_TOTAL=4; {shard}" for index in "1234"] + [merge]


def slurm():
    return [str(ROOT / "configs/ci/slurm.sh")]


def gnu_parallel():
    if not shutil.which("parallel"):
        pytest.skip("GNU parallel is not installed")
    return re.search(r"parallel halfcheck.*\n.*", (ROOT / "docs/ci.md").read_text())[0].split("\n")


@pytest.mark.parametrize("pipeline", [github, gitlab, slurm, gnu_parallel])
def test_a_pipeline_passes_a_sound_kernel_and_fails_a_faulty_one(halfcheck, tmp_path, pipeline):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    path = f"{tmp_path}:{Path(PROGRAM).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    for subject, code in (({}, 0), ({"kernel": FAULTY}, 1)):
        checks = [{"op": "embedding_bag", "dtypes": ["f16"], "size": "smoke", **subject}]
        (tmp_path / "gate.json").write_text(json.dumps({"backend": "emulator", "checks": checks}))
        if code == 0:
            halfcheck("gate.json", "--json", "baseline.json")
        script = ["bash", "-c", "\n".join(pipeline())]
        assert subprocess.run(script, cwd=tmp_path, env=environment, check=False).returncode == code
        assert ("narrow_accumulator" in (tmp_path / "report.html").read_text()) == (code == 1)


def test_the_gpu_gate_does_not_pass_without_a_gpu(halfcheck):
    spec = ROOT / "configs/specs/gpu_gate.json"
    run = halfcheck(spec, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert run.code == 3
