#!/usr/bin/env python3
"""Runs halfcheck and its peers side by side, and prints the ratios as Markdown.

Needs PyTorch and safetensors, and for one row Triton. Each time is the best of --repeats.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import formulas
import torch
import workloads
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]


def seconds(work):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(options.repeats))


def halfcheck(*arguments, **settings):
    """The time of a whole process, which must pass."""
    command = [options.program, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True, **settings))


def assert_close(got, want):
    # Its verdict is beside the point here: it fails many sound outputs.
    with contextlib.suppress(AssertionError):
        torch.testing.assert_close(got, want.to(got.dtype), msg="")


def row(work, ours, peer=None):
    against = f"{peer * 1000:,.0f} | {peer / ours:.1f}x" if peer else "|"
    print(f"| {work} | {ours * 1000:,.0f} | {against} |", flush=True)


def bench_verify(op, folder):
    path = folder / "case.safetensors"
    attrs = workloads.write_case(op, options.dtype, options.scale, path)

    def script():
        tensors = load_file(path)
        got = tensors.pop("out")
        assert_close(got, workloads.compute(op, tensors, attrs, torch.float64))

    row(f"`verify` {op}", halfcheck("verify", path), seconds(script))


def bench_formula(name, folder):
    path, spec = folder / "case.safetensors", folder / "spec.json"
    formulas.write_case(name, options.dtype, options.scale, path, spec)

    def script():
        tensors = load_file(path)
        for key, want in formulas.compute(name, tensors, torch.float64).items():
            assert_close(tensors[key], want)

    row(f"`verify` {name}", halfcheck("verify", path, "--ops", spec), seconds(script))


def bench_compare(folder):
    got, want = folder / "got.safetensors", folder / "want.safetensors"
    values = torch.randn(int(7168 * options.scale), 4096)
    save_file({"out": values}, want)
    save_file({"out": values.to(options.dtype)}, got)

    def script():
        pair = [load_file(path)["out"].double() for path in (got, want)]
        torch.testing.assert_close(*pair, rtol=1e-2, atol=1e-5)

    peer = seconds(script)
    row("`compare`", halfcheck("compare", got, want), peer)
    row("`compare --max-ulp 1`", halfcheck("compare", got, want, "--max-ulp", 1), peer)


def bench_main(_folder):
    ours = halfcheck("--op", "embedding_bag", "--dtype", "bf16", "--backend", "emulator")
    peer = seconds(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
    row("`--op embedding_bag --dtype bf16`, against `import torch`", ours, peer)


def launch(op, tensors, folder, **settings):
    path = folder / "in.safetensors"
    save_file(tensors, path, {"op": op, "dtype": "f16"})
    manifest = ROOT / "kernels" / f"{op}.json"
    flags = ("--out", folder / "out.safetensors", "--backend", "emulator")
    subprocess.run(
        [options.program, "launch", manifest, path, *flags], check=True, capture_output=True
    )
    return halfcheck("launch", manifest, path, *flags, **settings)


def bench_launch(folder):
    peer = None
    if importlib.util.find_spec("triton"):
        script = Path(__file__).with_name("triton_softmax.py")
        peer = float(subprocess.check_output([sys.executable, script, "16384", "1024"]))
    ours = launch("softmax", {"x": torch.randn(16384, 1024).half()}, folder)
    row("`launch` softmax 16384 x 1024, against Triton's interpreter", ours, peer)
    square = {name: torch.randn(1024, 1024).half() for name in "ab"}
    one_core = {min(os.sched_getaffinity(0))}
    ours = launch("matmul", square, folder, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    row("`launch` matmul 1024 cubed, on one core", ours)


def bench_suite(folder):
    reports = [word for kind in ("json", "junit", "html") for word in (f"--{kind}", folder / kind)]
    row("Every op and dtype, with three reports", halfcheck("--backend", "emulator", *reports))
    row("`export` of every bf16 case", halfcheck("export", "--dtype", "bf16", "--out", folder))
    adapter = f"{sys.executable} {ROOT}/scripts/torch_adapter.py --device cpu"
    row(
        "softmax in bf16 through PyTorch",
        halfcheck("--op", "softmax", "--dtype", "bf16", "--exec", adapter),
    )


OTHERS = {
    "compare": bench_compare,
    "main": bench_main,
    "launch": bench_launch,
    "suite": bench_suite,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names", nargs="*", default=[*workloads.NAMES, *formulas.OPS, *OTHERS], help="default: all"
)
parser.add_argument("--program", default=ROOT / "build/halfcheck")
parser.add_argument("--dtype", default=torch.bfloat16, type=lambda name: getattr(torch, name))
parser.add_argument("--scale", default=1.0, type=float, help="multiplies the stored cases' size")
parser.add_argument("--repeats", default=5, type=int)
options = parser.parse_args()

print(f"PyTorch {torch.__version__}, {len(os.sched_getaffinity(0))} cores, {options.dtype}\n")
print("| Work | halfcheck, ms | Peer, ms | Ratio |\n|---|--:|--:|--:|")
for name in options.names:
    with tempfile.TemporaryDirectory() as temporary:
        if name in OTHERS:
            OTHERS[name](Path(temporary))
        elif name in formulas.OPS:
            bench_formula(name, Path(temporary))
        else:
            bench_verify(name, Path(temporary))
