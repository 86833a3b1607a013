"""Calls into the stand-in CUDA libraries: those of src/runtime/bridge.hpp, and one of CUDA's."""

import ctypes
from collections.abc import Callable

driver = ctypes.CDLL("libcuda.so.1")
runtime = ctypes.CDLL("libcudart.so")
runtime.halfcheck_take_fault.restype = ctypes.c_char_p

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
host_functions: list[object] = []  # A graph may call them at any time.


def note_host_ops(framework: str) -> None:
    driver.halfcheck_note_host_ops(framework.encode())


def explain_idleness(reason: str) -> None:
    driver.halfcheck_explain_idleness(reason.encode())


def cannot_run(reason: str) -> RuntimeError:
    driver.halfcheck_cannot_run(reason.encode())
    return RuntimeError(f"halfcheck: {reason}")


def raise_deferred_fault() -> None:
    """That of a <<<>>> launch whose error nothing has asked for."""
    if fault := runtime.halfcheck_take_fault():
        raise RuntimeError(f"CUDA error: {fault.decode(errors='replace')}")


def enqueue(stream: int, function: Callable[[], None]) -> None:
    def call(_: object) -> None:
        try:
            function()
        except Exception as error:  # ctypes would only print it.
            cannot_run(f"an op failed in a CUDA graph: {error}")

    host_functions.append(HostFunction(call))
    if code := runtime.cudaLaunchHostFunc(ctypes.c_void_p(stream), host_functions[-1], None):
        raise RuntimeError(f"CUDA error {code} while capturing a graph")
