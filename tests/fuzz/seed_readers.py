"""Writes readers_fuzzer's first corpus and its dictionary: seed_readers.py PROGRAM FOLDER"""

import io
import json
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
EXPRESSIONS = (
    "cdiv(n, 32) * min(a, bit_ceil(b)) % 7 - m / -1",
    "s == 'sum' && !has(z) ? x * 1e3 : max(bit_width(a), 2) >= 1 || z != null",
)
FORMULAS = (
    "t = cast(x + 1, dtype)\ny = t * rsqrt(var(t, -1) + eps) ** 3 if z is None else x",
    "s = exp2(floor(log2(amax(abs(x), 1))))\ny = cast(clamp(x / s, -6, finfo(e2m1).max), e2m1)",
    "v, j = topk(softmax(x, 0), 2, -1)\ny = gather(x, 1, j) * v + cumsum(j, 0) % n // 2",
    "y = softmax(where(arange(2)[:, None] >= i[:2], x @ x.T, -inf), -1) @ cat([x, -x[:, ::-2]], 1)",
    "y = index_add(index_copy(x, 1, i % n, 2 * x), 0, i[:2], reshape(x[..., i], -1, n))",
    "y = logsumexp(repeat_interleave(permute(x, 1, 0), 2, 0), (0, 1)) + (x / 3) @ cast(x.T, f16)",
)
CASE_FILES = {
    "embedding_bag": "vocab=3,dim=2,n=4,bags=2",
    "matmul": "m=2,n=3,k=2",
    "softmax": "rows=2,cols=3",
    "dot": "n=3",
}
CPP_TEXTS = (
    "G<{T}, {k % 8 ? 1 : 8}> g{{m, n}}; /* c */ g.run(a, stride(a, 1), p->out, 'x', stream)",
    "typedef float F; template <class T, int N = 2> __attribute__((global)) void k(T* x, F y) {}\n"
    "namespace n { void halfcheck_f(const F* x, at::Tensor t) { k<<<1, 1>>>(x, 0); } }",
)
COMPILE_COMMANDS = [
    {"directory": ".", "file": "a.cu", "arguments": ["nvcc", "-I", "a,b", "-c", "a.cu"]},
    {"directory": ".", "file": "k.cu", "command": "nvcc -Ia -isystem=b -Werror -x cu k.cu -o k.o"},
]
PTX = b'.version 8.0\n.target sm_80\n.file 1 "k.cu"\n.extern .global .u32 x;\n.global .b8 $str[1];'
TOOLCHAIN_TEXT = b"""ignoring nonexistent directory "absent"
#include "..." search starts here:
 include
End of search list.
#if __has_include(<a/b.h>) && \\
    __has_include(NAME)
ptxas info    : Compiling entry function 'k' for 'sm_90'
ptxas info    : Used 10 registers, used 1 barriers, 256 bytes smem
"""


def halfcheck(*arguments):
    return subprocess.run([sys.argv[1], *arguments], stdout=subprocess.PIPE, check=False).stdout


def seeds():
    for path in [*ROOT.glob("configs/specs/*.json"), *ROOT.glob("[ct]*/**/spec.json")]:
        yield b"s" + path.read_bytes()
    for path in ROOT.glob("kernels/*.json"):
        names = json.loads(path.read_text()).get("import", [])
        imports = [path.parent / name for name in ([names] if isinstance(names, str) else names)]
        yield b"m" + b"\0".join(file.read_bytes() for file in [path, *imports])
    for text in EXPRESSIONS:
        yield b"e" + text.encode()
    for text in CPP_TEXTS:
        yield b"p" + text.encode()
    yield b"b" + json.dumps(COMPILE_COMMANDS).encode()
    entry = struct.pack("<HHIQ48x", 1, 0x101, 64, len(PTX)) + PTX
    yield b"F" + struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    yield b"L" + PTX + b"\0" + PTX
    for text in FORMULAS:
        yield b"f" + text.encode()
    yield b"w" + rb"""cd 'my project' && K=k.so sh "a \"b".sh c\ d >log 2>&1; (x | y)"""
    ids = halfcheck("list", "--cases", "--size", "smoke", "--dtype", "f16").split()
    for text in {text.partition(b"/")[0]: text for text in ids}.values():
        yield b"i" + text
    yield b"r" + (ROOT / "tests/cli/version_1/report.json").read_bytes()
    yield b"t" + TOOLCHAIN_TEXT
    for array in np.ones((2, 3), ">f2", order="F"), np.arange(3), np.zeros(2, "V2"):
        np.save(file := io.BytesIO(), array)
        yield b"N" + file.getvalue()
        yield b"n" + re.sub(rb" +\n", b"\0", file.getvalue()[10:], count=1)
    with tempfile.TemporaryDirectory() as folder:
        for op, shape in CASE_FILES.items():
            flags = ("--op", op, "--shape", shape, "--dtype", "f16", "--size", "smoke")
            halfcheck("export", *flags, "--out", f"{folder}/{op}")
            data = min(Path(folder, op).iterdir()).read_bytes()
            end = 8 + int.from_bytes(data[:8], "little")
            yield b"C" + data
            yield b"c" + data[8:end] + b"\0" + data[end:]


def main():
    corpus = Path(sys.argv[2], "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    schemas = "".join(path.read_text() for path in ROOT.glob("configs/*.schema.json"))
    words = {*re.findall(r'"(\w+)"', schemas), "-1", "1e308", "null", "[]", "{}"}
    words |= {str(number) for number in (2**31, 2**32, 2**48, 2**62, 2**63 - 1, -(2**63))}
    (corpus.parent / "dictionary").write_text("".join(f'"{word}"\n' for word in sorted(words)))


main()
