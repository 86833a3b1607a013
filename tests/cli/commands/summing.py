"""Row sums in f32 whose order, width or willingness the first argument chooses."""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3] / "scripts"))
from halfcheck_exec import NumPy, Unsupported, serve

MODE = sys.argv[1]
np.seterr(all="ignore")
random = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 0)


def row_sums(x):
    if MODE == "picky" and x.shape[-1] > 1000:
        raise Unsupported("too long")
    if MODE == "stalls" and x.shape[-1] > 1000:
        Path("stalled").touch()
        time.sleep(100)
    terms = x.astype({"exact": np.float64, "narrow": np.float16}.get(MODE, np.float32))
    if MODE == "exact_if_short" and x.shape[-1] <= 1000:
        terms = x.astype(np.float64)
    if MODE == "atomic":
        terms = terms[..., random.permutation(x.shape[-1])]
    start = np.zeros((*x.shape[:-1], 1), terms.dtype)
    return np.cumsum(np.concatenate([start, terms], -1), -1)[..., -1].astype(x.dtype)


serve({"sum": row_sums}, NumPy())
