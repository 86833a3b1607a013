"""Damaged and absurd files get exit 2 and their cause, within 1 GiB and a little CPU time."""

import io
import json
import resource

import numpy as np
import pytest
from conftest import EMULATOR, ROOT
from safetensors.numpy import save, save_file

OLD = ROOT / "tests/cli/version_1"
BAG_MANIFEST = ROOT / "kernels/embedding_bag.json"
MIB = 1 << 20
JSON_READERS = {
    "spec": (("./bad", *EMULATOR), 16 * MIB),
    "manifest": (("--kernel", "bad", *EMULATOR), 16 * MIB),
    "report": (("merge", "bad"), 256 * MIB),
}


@pytest.fixture
def capped(halfcheck):
    def run(*arguments, seconds):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

        return halfcheck(*arguments, preexec_fn=cap)

    return run


@pytest.fixture
def refused(capped, tmp_path):
    """Gives the message. The limit on CPU time is there to stop a runaway, not to measure."""

    def run(*arguments, content=None, size=None):
        if content is not None:
            with (tmp_path / "bad").open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.truncate(size)
        done = capped(*arguments, seconds=5)
        assert done.code == 2, done.err[:500]
        assert len(done.err) < 2000
        return done.err + done.out

    return run


def test_the_main_job_runs_under_the_cap(capped):
    assert capped("--op", "embedding_bag", "--dtype", "bf16", *EMULATOR, seconds=600).code == 0


@pytest.mark.parametrize("kind", JSON_READERS)
def test_json_files(refused, kind):
    command, limit = JSON_READERS[kind]
    whole = (OLD / f"{kind}.json").read_text()
    for content, cause in [
        ("", "end of input"),
        (whole[: len(whole) // 2], "not JSON"),
        (whole + whole, "expected end of input"),
        ("// Ours.\n" + whole, "line 1 has a comment"),
        ('{"a": 1,\r\n /* b */ "c": 2}', "line 2 has a comment"),
        ('{"a": "//" # b\n}', "line 1 has a comment"),
        ('{"a": [1, 2,\n]}', "line 2 has a trailing comma"),
        ('{"a": 1, }', "line 1 has a trailing comma"),
        *((whole.encode(form), "UTF-16") for form in ("utf-16", "utf-16-le", "utf-16-be")),
        ('{"a": 1, "a": 2}', "appears twice"),
        ("[" * 100_000, "64 levels"),
        ('{"a":' * MIB, "64 levels"),
        ("[" + "0," * MIB + "0]", "1,000,000 items"),
        ('["\\\\", "' + '\\"' * MIB, "ends inside a string"),
        ("[" + f"{whole}," * (2 * MIB // len(whole)), "ends inside an array"),
        (json.dumps({"k" * 2 * MIB: 1}), "bad: "),
    ]:
        assert cause in refused(*command, content=content)
    assert "limit" in refused(*command, content=whole, size=limit + 1)


def test_absurd_specs(refused):
    for checks, cause in [
        ([{"op": "dot"}] * 10_001, "10,000 checks"),
        ([{"op": "dot", "shapes": [{"n": "9" * MIB}]}], "64-bit integer"),
        ([{"op": "softmax", "shapes": [{"rows": 2**40, "cols": 0}]}], "2^24"),
        ([{"op": "softmax", "shapes": [{"rows": 2**40, "cols": 2**40}]}], "2^48"),
    ]:
        assert cause in refused("./bad", *EMULATOR, content=json.dumps({"checks": checks}))


def test_a_report_that_would_not_fit_in_memory(refused):
    content = "[" + ",".join(["[" + "{}," * 100_000 + "0]"] * 100) + "]"
    assert "reading it needs about" in refused("merge", "bad", content=content)


def safetensors(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape, begin, end):
    return {"dtype": "F16", "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    "command",
    [
        ("verify", "bad"),
        ("compare", "bad", "bad"),
        ("launch", BAG_MANIFEST, "bad", "--out", "out", *EMULATOR),
    ],
)
def test_safetensors_files(refused, command):
    whole = save({"x": np.ones(100, np.float16)})
    for content, cause in [
        (whole[:5], "cut short"),
        (whole[:20], "cut short"),
        (whole[:-1], "cut short"),
        (whole + b"\0", "describes 200 of 201"),
        (b"\xff" * 8 + b"{}", "past the limit"),
        (safetensors('{"x":' * 1000), "64 levels"),
        (safetensors({"x": entry([3], 0, 4)}, bytes(4)), "takes 6 bytes"),
        (safetensors({"x": entry([2], 0, 4), "y": entry([2], 2, 6)}, bytes(6)), "overlaps"),
        (safetensors({"x": entry([2**40], 0, 2**41)}), "cut short"),
        (safetensors({"x": entry([2**62, 4], 0, 0)}), "2^48"),
        (safetensors({"x" * MIB: entry([1] * 100_000, 0, 2)}, bytes(2)), "dimensions"),
    ]:
        assert cause in refused(*command, content=content)


def npy(shape, data=b""):
    file = io.BytesIO()
    header = {"descr": ">f2", "fortran_order": True, "shape": shape}
    np.lib.format.write_array_header_2_0(file, header)
    return file.getvalue() + data


def test_npy_files(refused):
    command = ("compare", "bad", "bad")
    for content, cause in [
        (npy((2, 2))[:30], "cut short"),
        (npy((2, 2), bytes(7)), "cut short"),
        (npy((2, 2), bytes(9)), "describes 8 of 9"),
        (npy((2**20, 2**20)), "cut short"),
        (npy((2**62, 4)), "2^48"),
        (npy((1,) * 65, bytes(2)), "dimensions"),
        (npy((((1,),),), bytes(2)), "bad header"),
        (npy((1,) * 30_000), "past the limit"),
    ]:
        assert cause in refused(*command, content=content)
    # Its bytes must be swapped, which takes a copy.
    header = npy((2**14, 2**14 + 2**12))
    assert "needs about" in refused(*command, content=header, size=len(header) + 640 * MIB)


@pytest.mark.parametrize(
    "command", [("verify", "bad"), ("launch", BAG_MANIFEST, "bad", "--out", "out", *EMULATOR)]
)
def test_indices_and_offsets(refused, tmp_path, command):
    for indices, offsets, cause in [
        ([0, 4, 1], [0, 1, 2], "indices[1]"),
        ([0, 1, -1], [0, 1, 2], "indices[2]"),
        ([0, 1, 2], [0, 2, 1], "less than"),
        ([0, 1, 2], [0, 1, 4], "past"),
    ]:
        tensors = {"indices": np.array(indices), "offsets": np.array(offsets)}
        tensors |= {"weight": np.ones((4, 2), np.float16), "out": np.ones((3, 2), np.float16)}
        save_file(tensors, tmp_path / "bad", {"op": "embedding_bag", "dtype": "f16"})
        assert cause in refused(*command)
    assert not (tmp_path / "out").exists()


def test_a_case_too_big_for_memory(refused, tmp_path):
    flags = ("--op", "dot", "--dtype", "f32", "--shape", f"n={2**30}")
    assert "needs about 24.0 GiB" in refused(*flags, *EMULATOR)
    assert "needs about 24.0 GiB" in refused("export", *flags, "--out", "cases")

    # Small inputs, and an output of 8 GiB.
    tensors = {"weight": np.ones((1, 2**16), np.float16), "indices": np.zeros(1, np.int64)}
    tensors["offsets"] = np.zeros(2**16, np.int64)
    save_file(tensors, tmp_path / "in", {"op": "embedding_bag", "dtype": "f16"})
    assert "needs about 24.0 GiB" in refused("launch", BAG_MANIFEST, "in", "--out", "o", *EMULATOR)

    manifest = json.loads((OLD / "manifest.json").read_text())
    manifest |= {"source": str(OLD / "kernel.cu"), "scratch": {"s": f"f32:{2**31}"}}
    flags = ("--kernel", "bad", "--shape", "rows=1,cols=4", "--size", "smoke", *EMULATOR)
    assert "needs about 8.0 GiB" in refused(*flags, content=json.dumps(manifest))

    plain = {"outputs": {"out": {"dtype": "f32", "shape": [2**31]}}, "args": ["out"]}
    plain |= {"source": str(OLD / "kernel.cu"), "entry": "k", "grid": [1], "block": [1]}
    command = ("launch", "bad", "in", "--out", "o", *EMULATOR)
    assert "needs about 24.0 GiB" in refused(*command, content=json.dumps(plain))


def test_launch_ignores_no_input_for_its_dtype(halfcheck, tmp_path):
    header = {
        "x": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
        "mask": {"dtype": "C64", "shape": [1], "data_offsets": [8, 16]},
    }
    text = json.dumps(header).encode()
    (tmp_path / "in").write_bytes(len(text).to_bytes(8, "little") + text + bytes(16))
    run = halfcheck("launch", ROOT / "configs/examples/my_softmax.json", "in", "--out", "in")
    assert (run.code, "'mask' is C64" in run.err) == (2, True)
