"""A pytest plugin that fails the very test whose kernel faulted, even if it never waits for it."""

import sys
from collections.abc import Generator
from types import ModuleType
from typing import Any


def adapt(config: ModuleType) -> None:
    config.default_plugins += (__name__,)  # type: ignore[attr-defined]


def pytest_configure(config: Any) -> None:
    pytest = sys.modules["pytest"]

    class Plugin:
        @pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_call(self) -> Generator[None, object, object]:
            from . import bridge  # noqa: PLC0415

            try:
                return (yield)
            finally:
                bridge.raise_deferred_fault()

    config.pluginmanager.register(Plugin())
