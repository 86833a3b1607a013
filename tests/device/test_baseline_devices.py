"""A baseline gates only its own kind of device. The GPU here is a test double."""

import pytest
from test_cuda_end_to_end import DOUBLES, PROGRAM, SMALL_DOT, run


@pytest.mark.parametrize("written_on", ["cuda", "emulator"])
def test_a_baseline_gates_only_its_own_kind_of_device(monkeypatch, tmp_path, written_on):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLES))
    baseline = tmp_path / "baseline.json"
    assert run(PROGRAM, *SMALL_DOT, "--backend", written_on, "--json", baseline).returncode == 0
    for backend in ("cuda", "emulator"):
        gated = run(PROGRAM, *SMALL_DOT, "--backend", backend, "--baseline", baseline)
        assert gated.returncode == (0 if backend == written_on else 2), gated.stderr
