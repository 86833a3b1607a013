from typing import Any

import numpy as np
from halfcheck_exec import NumPy, serve


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    total = x + residual
    rstd = 1 / np.sqrt((total * total).mean(-1) + eps)
    return total * rstd[:, None] * weight, total, rstd


serve({"add_rms_norm": add_rms_norm}, NumPy())
