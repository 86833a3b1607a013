"""Checks that each given file in src includes only its own layer and those above it.

The layers are the rows of the table in docs/architecture.md. CMake cannot hold code to them, since
every target sees all of src.
"""

import re
import sys
from pathlib import Path


def read_layers() -> dict[str, int]:
    rows = re.findall(r"^\| (\d+) \| `(\w+)`", Path("docs/architecture.md").read_text(), re.M)
    return {folder: int(layer) for layer, folder in rows}


def complaints(file: Path, layers: dict[str, int]) -> list[str]:
    own = file.parts[1]
    if own not in layers:
        return [f"{file}: docs/architecture.md gives src/{own} no layer"]
    return [
        f"{file}:{number}: {own} may not use {used[1]}"
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (used := re.match(r'#include "([^/"]+)/', line))
        and layers.get(used[1], sys.maxsize) > layers[own]
    ]


def main() -> int:
    layers = read_layers()
    found = [line for name in sys.argv[1:] for line in complaints(Path(name), layers)]
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
