"""The cases that scripts/gpu-check times, and its table of them."""

from typing import Any

# An id, with its extents in production and in a quick run.
WORKLOADS = [
    (
        "embedding_bag/f16/ragged/vocab={},dim=256,n={},bags={},mode=sum",
        (1000000, 262144, 8192),
        (100, 64, 4),
    ),
    *(
        (
            f"embedding_bag_backward/f16/{indices}/vocab={{}},dim=128,n={{}},bags={{}},mode=sum",
            (100000, 1048576, 16384),
            (100, 64, 4),
        )
        for indices in ("ragged", "zipf")
    ),
    ("dot/f16/normal/n={}", (2**26,), (2**16,)),
    *(
        (f"{op}/f16/normal/rows={{}},cols=4096{inputs}", (16384,), (2,))
        for op, inputs in {
            **dict.fromkeys(("sum", "var", "cumsum", "softmax", "softmax_backward"), ""),
            "layer_norm": ",with=weight+bias",
            "rms_norm": ",with=weight",
        }.items()
    ),
    ("matmul/f16/normal/m={0},k={0},n={0}", (4096,), (64,)),
]


def op_of(case: str) -> str:
    return case.partition("/")[0]


def timed_cases(is_quick: bool, ops: str | None) -> list[str]:
    cases = [case.format(*(quick if is_quick else full)) for case, full, quick in WORKLOADS]
    return [case for case in cases if not ops or op_of(case) in ops.split(",")]


def table(builtin: dict[str, Any], cublas: dict[str, Any], pytorch: dict[str, Any]) -> list[str]:
    """From two reports' cases, and what torch_times.py wrote. A dash is a missing figure."""
    copy = pytorch.get("copy_bytes_per_second")
    lines = [f"{'built-in us':>11}  {'of copy':>7}  {'cuBLAS':>7}  {'PyTorch':>7}  case"]
    for name, case in builtin.items():
        if not (time := case.get("time")):
            continue
        ours = time["seconds"]
        share = f"{time['bytes'] / ours / copy:.0%}" if copy and not time["flops"] else "-"
        peers = (
            cublas.get(name, {}).get("time", {}).get("seconds"),
            pytorch.get("seconds", {}).get(name),
        )
        ratios = "  ".join(f"{f'{peer / ours:.2f}x' if peer else '-':>7}" for peer in peers)
        lines.append(f"{ours * 1e6:11.1f}  {share:>7}  {ratios}  {name}")
    lines.append("A peer's column is its time over the built-in kernel's.")
    if copy:
        lines.append(f"A copy by PyTorch {pytorch['version']} moves {copy / 1e9:.0f} GB/s.")
    return lines
