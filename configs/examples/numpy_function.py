from typing import Any

import numpy as np
from halfcheck_exec import NumPy, serve


def softmax(x: Any) -> Any:
    wide = x.astype(np.float32)
    weights = np.exp(wide - wide.max(-1, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(-1, keepdims=True)).astype(x.dtype)


serve({"softmax": softmax}, NumPy())
