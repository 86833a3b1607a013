"""Files with a tensor whose dtype safetensors has and halfcheck lacks."""

import json
import struct

import numpy as np
import pytest

X = ("F32", np.array([1, 2], np.float32).tobytes())
pytestmark = pytest.mark.parametrize("odd", [("C64", bytes(16))])


@pytest.fixture
def write(tmp_path):
    def run(name, **tensors):
        header, data = {"__metadata__": {"op": "tanh", "dtype": "f32"}}, b""
        for key, (dtype, elements) in tensors.items():
            offsets = [len(data), len(data := data + elements)]
            header[key] = {"dtype": dtype, "shape": [2], "data_offsets": offsets}
        text = json.dumps(header).encode()
        (tmp_path / name).write_bytes(struct.pack("<Q", len(text)) + text + data)

    return run


def test_compare_judges_the_other_tensors(halfcheck, write, odd):
    write("a", x=X, scale=odd)
    write("b", x=("F32", bytes(8)), scale=odd)
    run = halfcheck("compare", "a", "a", "--max-ulp", 0, "--json", "-")
    assert (run.code, [case["id"] for case in run.cases]) == (4, ["x"])
    assert f"no {odd[0]}: scale" in run.report["reason"]
    assert halfcheck("compare", "a", "a", "--max-ulp", 0, "--tensor", "x").code == 0
    assert halfcheck("compare", "a", "a", "--max-ulp", 0, "--tensor", "scale").code == 4
    assert halfcheck("compare", "a", "b", "--max-ulp", 0).code == 1


def test_verify_names_the_tensor(halfcheck, write, odd):
    write("a", x=X, out=odd)
    assert halfcheck("verify", "a", "--json", "-").failures[0]["cause"] == "wrong_dtype"
    write("a", x=odd, out=X)
    run = halfcheck("verify", "a")
    assert (run.code, f"'x' is {odd[0]}" in run.err) == (2, True)
