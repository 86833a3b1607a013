"""Prints the seconds that Triton's interpreter takes over the example softmax. Usage: ROWS COLS"""

import os
import sys
import time
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"
sys.path += [
    str(Path(__file__).parents[2] / name) for name in ("configs/examples/triton", "scripts")
]
import torch
from softmax import softmax

rows, cols = map(int, sys.argv[1:])
x = torch.randn(rows, cols).half()
start = time.perf_counter()
out = softmax(x)
print(time.perf_counter() - start)
torch.testing.assert_close(out, x.float().softmax(-1).half())
