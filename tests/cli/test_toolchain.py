"""What ptxas refuses never passes, and a broken machine is not blamed on a source."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from conftest import EMULATOR
from safetensors.numpy import save_file

NVCC = os.environ.get("HALFCHECK_NVCC") or shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
CASE = ("--kernel", "k.json", "--case", "sigmoid/f32/normal/n=32", *EMULATOR)
SIGMOID = """
extern "C" __global__ void k(float* out, const float* x, int n) {
  %s
  if (threadIdx.x < n) out[threadIdx.x] = 1 / (1 + expf(-x[threadIdx.x]));
}
"""
MANY_REGISTERS = """
  if (n < 0) {
    float v[100];
    _Pragma("unroll") for (int i = 0; i < 100; ++i) v[i] = ((volatile float*)x)[i];
    _Pragma("unroll") for (int i = 100; i-- > 0;) ((volatile float*)out)[i] = v[i];
  }
"""
MUCH_SHARED = """
  __shared__ volatile float tile[16384];
  tile[threadIdx.x] = 0;
"""
BF16_ADD = """
  unsigned short h = n;
  asm volatile("add.rn.bf16 %0, %0, %0;" : "+h"(h));
"""


@pytest.fixture
def kernel(tmp_path):
    def write(code="", source="k.cu", arch=90, **keys):
        (tmp_path / "k.cu").write_text(SIGMOID % code)
        if source == "k.ptx":
            subprocess.run(
                [NVCC, "-ptx", f"-arch=compute_{arch}", "k.cu"], cwd=tmp_path, check=True
            )
        manifest = {
            "op": "sigmoid",
            "dtypes": "f32",
            "source": source,
            "entry": "k",
            "grid": 1,
            "block": 32,
            "args": ["out", "x", "i32:n"],
        }
        (tmp_path / "k.json").write_text(json.dumps(manifest | keys))

    return write


@pytest.mark.parametrize("source", ["k.cu", "k.ptx"])
def test_a_block_must_fit_in_the_registers(halfcheck, kernel, tmp_path, source):
    kernel(MANY_REGISTERS, source, block=512)
    assert halfcheck(*CASE).code == 0
    kernel(MANY_REGISTERS, source, block=1024)
    done = halfcheck(*CASE)
    assert done.code == 1 and "512 threads that fit with" in " ".join(done.out.split())
    save_file({"x": np.zeros(32, np.float32)}, tmp_path / "t")
    done = halfcheck("launch", "k.json", "t", "--out", "u", *EMULATOR)
    assert done.code == 1 and "registers each" in done.err


@pytest.mark.parametrize("flags", [["-maxrregcount=64"], ["-Xptxas", "--maxrregcount=64"]])
def test_flags_that_limit_registers_reach_ptxas(halfcheck, kernel, flags):
    kernel(MANY_REGISTERS, block=1024, flags=flags)
    assert halfcheck(*CASE).code == 0


@pytest.mark.parametrize(
    ("code", "source", "arch", "words"),
    [
        (MUCH_SHARED, "k.cu", 90, "65,536 bytes of static shared memory"),
        (MUCH_SHARED, "k.cu", 80, "too much shared data"),
        (MUCH_SHARED, "k.ptx", 90, "too much shared data"),
        (BF16_ADD, "k.cu", 80, "requires .target sm_90"),
        (BF16_ADD, "k.ptx", 80, "requires .target sm_90"),
    ],
)
def test_what_ptxas_refuses_is_bad_input(halfcheck, kernel, code, source, arch, words):
    kernel(code, source, arch)
    for _ in ("cold", "cached"):
        done = halfcheck(*CASE, "--arch", arch)
        assert done.code == 2 and words in done.err and "signal" not in done.err


@pytest.mark.parametrize(
    ("code", "flags"), [(BF16_ADD, []), (MUCH_SHARED, ["-arch=sm_90a"]), ("", ["-arch=compute_80"])]
)
def test_what_ptxas_takes_still_passes(halfcheck, kernel, code, flags):
    kernel(code, flags=flags)
    assert halfcheck(*CASE).code == 0


def test_only_the_manifests_kernels_are_held_to_48_kib(halfcheck, kernel, tmp_path):
    kernel()
    with (tmp_path / "k.cu").open("a") as source:
        source.write(f"__global__ void other() {{ {MUCH_SHARED} }}")
    assert halfcheck(*CASE).code == 0


def with_nvcc(tmp_path, script):
    """The environment for an nvcc that answers --version, and otherwise runs the script."""
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 13.0\n{script}\n')
    nvcc.chmod(0o755)
    return os.environ | {
        "HALFCHECK_NVCC": str(nvcc),
        "HALFCHECK_CACHE_DIR": str(tmp_path / "cache"),
    }


@pytest.mark.parametrize(
    "script",
    [
        "echo 'sh: 1: cicc: not found' >&2; exit 127",
        "echo 'nvcc fatal: Failed to preprocess host compiler properties.' >&2; exit 1",
        "echo 'fatal error: error writing to k.ii: No space left on device' >&2; exit 1",
        "exit 0",
        "exit 1",
        "kill -9 $$",
        f'ulimit -f 100; exec {NVCC} "$@"',
        f'case "$*" in *-cubin*) echo "sh: ptxas: not found"; exit 127;; esac; exec {NVCC} "$@"',
    ],
)
def test_a_broken_toolchain_cannot_run(halfcheck, kernel, tmp_path, script):
    kernel()
    done = halfcheck(*CASE, env=with_nvcc(tmp_path, script))
    assert done.code == 3 and "nvcc" in done.err
    assert not any(line.rstrip().endswith((":", "|")) for line in done.err.splitlines()), done.err


def test_a_warm_run_starts_no_compiler(halfcheck, kernel, tmp_path):
    kernel()
    env = with_nvcc(tmp_path, f'echo >> calls; exec {NVCC} "$@"')
    assert halfcheck(*CASE, env=env).code == 0
    (tmp_path / "calls").unlink()
    assert halfcheck(*CASE, env=env).code == 0
    assert not (tmp_path / "calls").exists()


def test_a_kernels_printf_cannot_pass_for_a_verdict(halfcheck, kernel):
    kernel(
        'if (threadIdx.x == 0) { printf("a"); printf("b\\nPASS: all\\n"); }',
        flags=["-include", "cstdio"],
    )
    assert halfcheck(*CASE).err.startswith("kernel: ab\nkernel: PASS: all\n")
