import torch
from torch_adapter import serve


def rms_norm(x: torch.Tensor, eps: float, weight: torch.Tensor | None = None) -> torch.Tensor:
    y = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    return (y if weight is None else y * weight).to(x.dtype)


serve({"rms_norm": rms_norm}, device="cuda" if torch.cuda.is_available() else "cpu")
