#!/usr/bin/env python3
"""Runs each form of PTX instruction on fixed operands, as sm_90a, and prints its results' digest.

Two devices that print the same text computed the same bits. The ISA leaves an approximate form's
bits open, so its digest covers only its results for zeros, infinities and NaN.
"""

import argparse
import functools
import hashlib
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path

from halfcheck_exec import RawTensor, read_tensors, write_out
from instruction_forms import FORMS, Form

THREADS = 2048
BLOCK = 128
MOST_RESULTS = 8
SPECIAL_EDGES = 8  # How many of float_edges() are zero, infinite or NaN.
# Bits of exponent and of fraction.
FLOATS = {
    "e4m3": (4, 3),
    "e5m2": (5, 2),
    "f16": (5, 10),
    "bf16": (8, 7),
    "tf32": (8, 23),
    "f32": (8, 23),
    "f64": (11, 52),
}


@functools.cache
def bits_of(kind: str) -> int:
    if kind in ("e4m3x2", "e5m2x2"):
        return 16
    if kind.partition(":")[0].endswith("64"):
        return 64
    return 16 if kind.endswith("16") else 32


@functools.cache
def float_edges(name: str) -> list[int]:
    """Zero, infinity and NaN first; then the ends of the subnormal and normal ranges, and one."""
    exponent, fraction = FLOATS[name]
    least_normal = 1 << fraction
    infinity = (1 << exponent) - 1 << fraction
    one = (1 << exponent - 1) - 1 << fraction
    magnitudes = [0, infinity, infinity | least_normal >> 1 | 1, infinity | 1]
    magnitudes += [1, least_normal - 1, least_normal, infinity - 1, one, one + 1, one - 1]
    return [sign << exponent + fraction | each for each in magnitudes for sign in (0, 1)]


def random_float(name: str, spread: str, draw: random.Random) -> int:
    exponent, fraction = FLOATS[name]
    bias = (1 << exponent - 1) - 1
    if spread == "any" and draw.random() < 1 / 64:
        return draw.choice(float_edges(name))
    reach = {"near": 2, "far": min(bias // 2, 24), "integer": min(bias, 66)}.get(spread, bias)
    binade = draw.randint(bias - reach, bias + reach)
    if spread == "tiny":  # Subnormal factors, and products that underflow.
        binade = max(0, draw.choice((0, bias // 2)) + draw.randint(-6, 2))
    # Trailing zeros make ties.
    zeros = draw.randrange(fraction) if draw.random() < 0.5 else 0
    significand = draw.getrandbits(fraction) >> zeros << zeros
    return (draw.getrandbits(1) << exponent | binade) << fraction | significand


def operand(kind: str, row: int, thread: int, draw: random.Random) -> int:
    """The first threads of neighbouring rows hold every pair of edge values."""
    name, _, spread = kind.removesuffix("x2").partition(":")
    bits = bits_of(kind)
    if name == "count":
        return draw.randrange(70)
    if name in FLOATS:
        width = 1 + sum(FLOATS[name])
        spread_or_any = spread or draw.choice(("near", "far", "integer", "tiny", "any"))
        places = range(0, bits, width)
        drawn = sum(random_float(name, spread_or_any, draw) << place for place in places)
        edges = [drawn >> width << width | edge for edge in float_edges(name)]
    else:
        drawn = draw.getrandbits(bits) >> draw.choice((0, draw.randrange(bits)))
        edges = [edge % 2**bits for edge in (0, 1, 2, -1, -2, 2 ** (bits - 1), 2 ** (bits - 1) - 1)]
    if not spread and thread < len(edges) ** 2:
        drawn = edges[thread // len(edges) if row % 2 else thread % len(edges)]
    return drawn | 1 if name.startswith("odd") else drawn


class Module:
    """A kernel for each form, and the table of operands that they read."""

    def __init__(self) -> None:
        self.table = array("Q")
        self.places: dict[tuple[str, int], int] = {}

    def place(self, kind: str, row: int) -> int:
        if (kind, row) not in self.places:
            self.places[kind, row] = 8 * len(self.table)
            draw = random.Random(f"{kind} {row}")
            self.table.extend(operand(kind, row, thread, draw) for thread in range(THREADS))
        return self.places[kind, row]

    def kernel(self, number: int, form: Form) -> str:
        declared: list[str] = []
        loads: list[str] = []
        stores: list[str] = []

        def load(match: re.Match[str]) -> str:
            name, bits = f"in{len(loads)}", bits_of(match[1])
            place = self.place(match[1], len(loads))
            loads.append(f".reg .b{bits} {name}; ld.global.b{bits} {name}, [operands+{place}];")
            return name

        def store(match: re.Match[str]) -> str:
            name, bits = f"out{len(stores)}", bits_of(match[1])
            address = f"[results+{8 * THREADS * len(stores)}]"
            declared.append(f".reg .{'pred' if match[1] == 'pred' else f'b{bits}'} {name};")
            if match[1] == "pred":
                stores.append(f"@{name} st.global.b32 {address}, 1;")
            else:
                stores.append(f"st.global.b{bits} {address}, {name};")
            return name

        text = f"{form.before}\n{form.opcode} {form.operands};\n{form.after}"
        text = re.sub(r"\[(pred|[a-z]+\d[\w]*)\]", store, re.sub(r"<([a-z][\w:]+)>", load, text))
        body = "\n".join([*declared, *loads, text, *stores])
        return f"""
.visible .entry form{number}(.param .u64 table, .param .u64 out) .maxntid {BLOCK} {{
.reg .b32 thread, word, line; .reg .b64 operands, results, cell, tiles;
.shared .align 1024 .b8 memory[16384];
mov.u32 thread, %tid.x; mov.u32 word, memory; mad.lo.u32 line, thread, 16, word;
shr.u32 word, word, 4; cvt.u64.u32 tiles, word;
mov.u32 word, %ctaid.x; mad.lo.u32 thread, word, {BLOCK}, thread;
ld.param.u64 operands, [table]; mad.wide.u32 operands, thread, 8, operands;
ld.param.u64 results, [out]; mad.wide.u32 results, thread, 8, results;
add.u64 cell, results, {8 * THREADS * (MOST_RESULTS - 1)};
{body}
ret;
}}"""


def run_forms(program: str, backend: str, folder: Path) -> list[bytes]:
    module = Module()
    kernels = "".join(itertools.starmap(module.kernel, enumerate(FORMS)))
    (folder / "forms.ptx").write_text(".version 8.7\n.target sm_90a\n.address_size 64" + kernels)
    table = RawTensor("int64", [len(module.table)], module.table.tobytes())
    write_out(str(folder / "in.safetensors"), table)  # So the table's name is "out".
    each = THREADS * MOST_RESULTS
    shape = {"grid": [THREADS // BLOCK], "block": [BLOCK]}
    manifest = {
        "source": "forms.ptx",
        "outputs": {"all": {"dtype": "i64", "shape": [len(FORMS) * each], "starts_as": "zeros"}},
        "launches": [
            {"entry": f"form{number}", **shape, "args": ["out", f"all + {number * each}"]}
            for number in range(len(FORMS))
        ],
    }
    (folder / "forms.json").write_text(json.dumps(manifest))
    files = [folder / "forms.json", folder / "in.safetensors", "--out", folder / "out.safetensors"]
    command = [program, "launch", *map(str, files), "--backend", backend, "--arch", "sm_90"]
    if status := subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(status)
    out = read_tensors(str(folder / "out.safetensors"))["all"].data
    return [bytes(out[at : at + 8 * each]) for at in range(0, len(out), 8 * each)]


def digest(form: Form, results: bytes) -> str:
    if form.is_approximate:
        edges = len(float_edges("f32"))
        rows = range(0, SPECIAL_EDGES * edges, edges)
        results = b"".join(results[8 * row : 8 * (row + SPECIAL_EDGES)] for row in rows)
    return hashlib.sha256(results).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="halfcheck")
    parser.add_argument("--backend", required=True, choices=("cuda", "emulator"))
    parser.add_argument("--keep", type=Path, help="a folder for the PTX, operands and results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        results = run_forms(arguments.program, arguments.backend, folder)
    for form, result in zip(FORMS, results, strict=True):
        print(digest(form, result), form.name)


if __name__ == "__main__":
    main()
