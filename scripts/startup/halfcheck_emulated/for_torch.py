from types import ModuleType

from . import bridge


def adapt(torch: ModuleType) -> None:
    if torch.version.cuda is None:
        bridge.explain_idleness(
            f"PyTorch {torch.__version__} is built without CUDA, so it has no device to emulate. "
            "Install the build that a plain `pip install torch` gives, which needs no GPU"
        )
        return
    # These would choose kernels that have no twin on the CPU.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)

    def start() -> None:
        from . import host_ops  # noqa: PLC0415

        host_ops.register()
        bridge.note_host_ops(f"PyTorch {torch.__version__}")

    torch.cuda._lazy_call(start)
