#!/usr/bin/env python3
"""Times PyTorch on a folder from `halfcheck export`, as `halfcheck --time` times a kernel."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from halfcheck_exec import DTYPES, call, read_header, read_tensors
from torch_adapter import PyTorch
from torch_ops import OPS, embedding_bag

Work = Callable[[], Any]


def seconds_on_gpu(work: Work) -> float:
    cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    filler = torch.empty(4 * cache, dtype=torch.uint8)
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    for _ in range(32):  # Python needs this head start, or its own time would be counted.
        filler.zero_()
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def seconds_on_cpu(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Work, pytorch: PyTorch) -> float:
    measure = seconds_on_gpu if pytorch.on_gpu else seconds_on_cpu
    measure(work)
    return statistics.median(measure(work) for _ in range(9))


def work_of(path: Path, metadata: dict[str, str], pytorch: PyTorch) -> Work:
    given = {name: pytorch.load(raw) for name, raw in read_tensors(str(path)).items()}
    given |= json.loads(metadata["attrs"])
    if metadata["op"] == "embedding_bag_backward":  # Its forward pass is not timed.
        grad, weight = given.pop("grad"), given["weight"].requires_grad_()
        out = embedding_bag(**given)
        return lambda: torch.autograd.grad(out, weight, grad, retain_graph=True)
    dtype = pytorch.dtype(DTYPES[metadata["dtype"]][1])
    return lambda: call(OPS[metadata["op"]], given, {"dtype": dtype})


def copy_bandwidth(size: int, pytorch: PyTorch) -> float:
    """Bytes read and written in a second."""
    source = torch.ones(size, dtype=torch.uint8)
    target = torch.empty_like(source)
    return 2 * size / median_seconds(lambda: target.copy_(source), pytorch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", required=True, help="cuda or cpu")
    parser.add_argument("--json", type=Path, required=True, help="where to write the times")
    arguments = parser.parse_args()
    pytorch = PyTorch(arguments.device)
    seconds = {}
    for path in sorted(arguments.folder.glob("*.safetensors")):
        with path.open("rb") as file:
            metadata = read_header(file)["__metadata__"]
        seconds[metadata["id"]] = median_seconds(work_of(path, metadata, pytorch), pytorch)
    copy = copy_bandwidth(2**28 if pytorch.on_gpu else 2**24, pytorch)
    times = {"seconds": seconds, "copy_bytes_per_second": copy}
    arguments.json.write_text(json.dumps(pytorch.identity | times))


if __name__ == "__main__":
    main()
