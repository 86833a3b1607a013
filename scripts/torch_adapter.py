#!/usr/bin/env python3
"""Lets halfcheck check PyTorch's own ops:

halfcheck --exec "python3 -m torch_adapter --device cuda"
"""

import argparse
from typing import Any

import halfcheck_exec
import torch
from halfcheck_exec import Functions, RawTensor, Unsupported
from torch_ops import OPS

# PyTorch holds 4-bit elements in pairs, low half first, and integers among them only as bytes.
PAIRS = {"float4_e2m1fn": "float4_e2m1fn_x2", "int4": "uint8", "uint4": "uint8"}


class PyTorch(halfcheck_exec.Framework):
    def __init__(self, device: str) -> None:
        self.device = torch.empty(0, device=device).device  # Fails now if there is no such device.
        self.on_gpu = self.device.type == "cuda"
        self.identity = {
            "framework": "PyTorch",
            "version": str(torch.__version__),
            "device": torch.cuda.get_device_name(self.device) if self.on_gpu else str(self.device),
        }
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            torch.set_default_device(self.device)

    def dtype(self, name: str) -> Any:
        if not hasattr(torch, name):
            raise Unsupported(f"PyTorch has no {name}")
        return getattr(torch, name)

    def load(self, raw: RawTensor) -> Any:
        if raw.dtype in PAIRS:
            return self.load_pairs(raw)
        tensor = torch.empty(raw.shape, dtype=self.dtype(raw.dtype), device=self.device)
        if raw.data:
            bytes_of(tensor).copy_(torch.frombuffer(raw.data, dtype=torch.uint8))
        return tensor

    def load_pairs(self, raw: RawTensor) -> Any:
        if not raw.shape or raw.shape[-1] % 2:
            raise Unsupported(f"PyTorch holds {raw.dtype} only in pairs")
        codes = self.load(RawTensor("uint8", raw.shape, raw.data))
        return (codes[..., 0::2] | codes[..., 1::2] << 4).view(self.dtype(PAIRS[raw.dtype]))

    def store(self, tensor: Any) -> RawTensor:
        if str(tensor.dtype).endswith("_x2"):
            tensor = tensor.view(torch.uint8)
        data = bytearray(tensor.nbytes)
        if data:
            dense = tensor.detach().clone(memory_format=torch.contiguous_format)
            torch.frombuffer(data, dtype=torch.uint8).copy_(bytes_of(dense))
        return RawTensor(str(tensor.dtype).removeprefix("torch."), list(tensor.shape), data)

    def after_error(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()


def bytes_of(dense: torch.Tensor) -> torch.Tensor:
    return dense.view(-1).view(torch.uint8)


def serve(functions: Functions, device: str) -> None:
    """Answers halfcheck with functions of PyTorch tensors, keyed by op."""
    halfcheck_exec.serve(functions, PyTorch(device))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, help="cpu, or cuda for NVIDIA and AMD GPUs")
    serve(OPS, parser.parse_args().device)
