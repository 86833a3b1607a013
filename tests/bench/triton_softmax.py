"""Prints the seconds that Triton's interpreter takes over the example softmax. Usage: ROWS COLS"""

import os
import sys
import time
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"
sys.path.insert(0, str(Path(__file__).parents[2] / "configs/examples/triton"))
import torch
from softmax import softmax

rows, cols = map(int, sys.argv[1:])
x = torch.randn(rows, cols).half()
out = torch.empty_like(x)
start = time.perf_counter()
softmax[(rows,)](out, x, cols, BLOCK=cols)
print(time.perf_counter() - start)
torch.testing.assert_close(out, x.float().softmax(-1).half())
