from collections.abc import Callable, Sequence
from types import ModuleType


def keep_ptx(compiler: ModuleType) -> None:
    """Triton hands the driver a cubin, and a driver takes PTX as well."""

    def make_cubin(_backend: object, ptx: str, *_: object) -> bytes:
        return ptx.encode() + b"\0"

    compiler.CUDABackend.make_cubin = make_cubin


def run_each_configuration(autotuner: ModuleType) -> None:
    """There are no times, so each runs once, a fault in any raises, and the first is kept."""

    def run_once(
        launch: Callable[[], object], quantiles: Sequence[float] = (0.5,), **_: object
    ) -> list[float]:
        launch()
        return [0.0] * len(quantiles)

    def ignore_disk_cache(
        _tuner: object, _key: object, _configs: object, benchmark: Callable[[], None]
    ) -> bool:
        benchmark()
        return False

    autotuner.Autotuner.do_bench = property(lambda _: run_once, lambda _, __: None)
    autotuner.Autotuner.check_disk_cache = ignore_disk_cache
