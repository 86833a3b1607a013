from typing import Any

import numpy as np
from halfcheck_exec import NumPy, serve


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    total = x + residual
    return total / np.sqrt((total * total).mean(-1, keepdims=True) + eps) * weight


serve({"add_rms_norm": add_rms_norm}, NumPy())
