"""Fits frameworks to the emulator as a program imports them. docs/run.md says what changes."""

from __future__ import annotations

import importlib
import importlib.util
import sys

TYPE_CHECKING = False  # Every Python process runs this file, and `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# A module, and the file and function of this package that it is given to once it has run.
ADAPTERS = {
    "torch": ("for_torch", "adapt"),
    "triton.backends.nvidia.compiler": ("for_triton", "keep_ptx"),
    "triton.runtime.autotuner": ("for_triton", "run_each_configuration"),
    "_pytest.config": ("for_pytest", "adapt"),
}


class Finder:
    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ADAPTERS or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.remove(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # A loader may serve other modules too.
                file, function = ADAPTERS[name]
                getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def adapt_on_import() -> None:
    sys.meta_path.insert(0, Finder())
