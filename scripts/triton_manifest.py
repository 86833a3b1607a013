#!/usr/bin/env python3
"""Compiles a Triton kernel to PTX and writes its manifest. Needs no GPU and no PyTorch.

python3 scripts/triton_manifest.py softmax.triton.json --out build/softmax
halfcheck --kernel build/softmax/manifest.json

docs/triton.md describes the recipe.
"""

import argparse
import ast
import contextlib
import difflib
import itertools
import json
import re
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

Json = dict[str, Any]

TRITON_TYPES = {
    "f64": "fp64",
    "f32": "fp32",
    "f16": "fp16",
    "bf16": "bf16",
    "e4m3": "fp8e4nv",
    "e5m2": "fp8e5",
    "bool": "u1",
} | {f"{sign}{bits}": f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}
INDEX_TENSORS = ("indices", "offsets", "target", "positions")
OPTIONS = ("num_warps", "num_stages", "enable_fp_fusion")
REQUIRED_KEYS = ("dtypes", "source")
REQUIRED_CALL_KEYS = ("entry", "grid", "args")
CALL_KEYS = (*REQUIRED_CALL_KEYS, "divisible_by_16")
OWN_KEYS = ("constants", "variants", "tensor_dtypes", "launches")
COPIED_KEYS_OF_TYPES = ("index_dtypes", "source_dtypes")
COPIED_KEYS = (
    *("op", "outputs", "dtypes", "requires", "let", "out_starts_as"),
    *("scratch", "zeroed", "scratch_starts_as"),
    *COPIED_KEYS_OF_TYPES,
)
DIVISIBLE = [["tt.divisibility", 16]]


class RecipeError(Exception):
    pass


def require_known(kind: str, names: Any, known: Any) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean '{near[0]}'?" if near else "expected one of " + ", ".join(known)
            raise RecipeError(f"unknown {kind} '{name}'; {hint}")


def require_keys(part: Any, required: tuple[str, ...], known: tuple[str, ...]) -> None:
    if not isinstance(part, dict):
        raise RecipeError("expected a JSON object")
    require_known("key", part, known)
    if missing := [key for key in required if key not in part]:
        raise RecipeError(f"the key '{missing[0]}' is missing")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_plain_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        calls = [ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)]
        return all(call.endswith("constexpr") or call.startswith("math.") for call in calls)
    if isinstance(node, ast.Try | ast.If):
        return any(isinstance(inner, ast.Import | ast.ImportFrom) for inner in node.body[:1])
    return isinstance(node, ast.Import | ast.ImportFrom)


def load_kernel(path: Path, name: str) -> Any:
    """Runs only the file's imports, constants and Triton functions, as the rest may need a GPU."""
    module = sys.modules["halfcheck_kernel"] = types.ModuleType("halfcheck_kernel")
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    kernels = []
    for node in ast.parse(path.read_bytes(), str(path)).body:
        if isinstance(node, ast.FunctionDef):
            marks = {ast.unparse(mark).split("(")[0]: mark for mark in node.decorator_list}
            kept = [marks[mark] for mark in marks if mark.endswith(("jit", "constexpr_function"))]
            if not kept:
                continue
            for mark in kept:
                if isinstance(mark, ast.Call):  # These two name host functions, for profilers.
                    hooks = ("launch_metadata", "repr")
                    mark.keywords = [each for each in mark.keywords if each.arg not in hooks]
            node.decorator_list = kept
            kernels.append(node.name)
            forgiven: tuple[type[Exception], ...] = ()
        elif is_plain_definition(node) and "__main__" not in ast.unparse(node):
            forgiven = (ImportError, NameError)  # Triton names what a kernel then lacks.
        else:
            continue
        with contextlib.suppress(*forgiven):
            exec(compile(ast.Module([node], []), str(path), "exec"), vars(module))
    require_known("@triton.jit function", [name], kernels)
    return vars(module)[name]


def triton_type(name: str, dtype: str) -> str:
    name = dtype if name == "T" else name
    require_known("dtype", [name], TRITON_TYPES)
    return TRITON_TYPES[name]


def tensor_dtype(recipe: Json, name: str) -> str:
    stated = {key: text.split(":")[0].strip() for key, text in recipe.get("scratch", {}).items()}
    stated |= {key: value.get("dtype", "T") for key, value in recipe.get("outputs", {}).items()}
    if recipe.get("op") == "scaled_matmul":
        stated |= {"scale_a": "f32", "scale_b": "f32", "out": "bf16"}
    if recipe.get("op") == "cast":
        stated["x"] = listed(recipe.get("source_dtypes", "f32"))[0]
    if recipe.get("op") in ("eq", "ne", "lt", "le", "gt", "ge"):
        stated["out"] = "bool"
    index = listed(recipe.get("index_dtypes", "i64"))[0]
    stated |= recipe.get("tensor_dtypes", {})
    return str(stated.get(name, index if name in INDEX_TENSORS else "T"))


@dataclass
class Specialisation:
    """What Triton's own launcher would bake into the kernel, and the arguments that remain."""

    source: Any
    args: list[str]
    conditions: list[str]


def specialise(kernel: Any, recipe: Json, dtype: str, settings: Json) -> Specialisation:
    constants = {p.name: p.default for p in kernel.params if p.is_constexpr and p.has_default}
    constants |= {name: value for name, value in settings.items() if name in kernel.arg_names}
    if unset := [p.name for p in kernel.params if p.is_constexpr and p.name not in constants]:
        raise RecipeError(f"'constants' or each variant must give {', '.join(unset)}")
    names = [name for name in kernel.arg_names if name not in constants]
    if len(names) != len(recipe["args"]):
        raise RecipeError(f"'args' lists {len(recipe['args'])}, for {len(names)}: {names}")
    divisible = listed(recipe.get("divisible_by_16", []))
    require_known("parameter", divisible, names)

    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    hinted, args, conditions = [], [], []
    for name, argument in zip(names, recipe["args"], strict=True):
        number = re.fullmatch(r"\s*(\w+)\s*:(.*)", argument or "", re.DOTALL)
        if argument in (None, "null") or (number and re.fullmatch(r"[iu]\d+: *1", argument)):
            constants[name] = 1 if number else None
            continue
        args.append(argument)
        if number:
            signature[name] = triton_type(number[1], dtype)
            if name in divisible:
                hinted.append(name)
                conditions.append(f"({number[2].strip()}) % 16 == 0")
        else:
            tensor, _, offset = argument.partition("+")
            signature[name] = "*" + triton_type(tensor_dtype(recipe, tensor.strip()), dtype)
            hinted += [] if offset else [name]  # Tensors start on 256-byte boundaries.
    hints = {(kernel.arg_names.index(name),): DIVISIBLE for name in hinted}
    return Specialisation(ASTSource(kernel, signature, constants, hints), args, conditions)


def compile_ptx(source: Any, arch: int, settings: Json, entry: str) -> tuple[str, Any]:
    options = {name: settings[name] for name in OPTIONS if name in settings}
    compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    facts = compiled.metadata
    if facts.global_scratch_size:
        raise RecipeError(
            f"on sm_{arch} the kernel needs Triton's global scratch, as tensor descriptors do; "
            "--arch sm_80 compiles those to plain loads"
        )
    ptx = re.sub(rf"(\.entry\s+){facts.name}\b", rf"\g<1>{entry}", compiled.asm["ptx"])
    return ptx, facts


def first_of(choices: list[tuple[str, Any]], otherwise: Any) -> str:
    return "".join(f"({test}) ? {json.dumps(value)} : " for test, value in choices) + str(otherwise)


def names_for(recipe: Json, variants: list[Json], archs: list[int]) -> Json:
    """Which code a case takes, and the constants that the recipe's own expressions use."""
    tests = [variant.get("if", "true") for variant in variants]
    # Code for sm_90 and later is specific to that architecture.
    targets = [(f"arch {'==' if a >= 90 else '>='} {a}", a) for a in sorted(archs, reverse=True)]
    names = {
        "triton_variant": first_of([(test, i) for i, test in enumerate(tests)], -1),
        "triton_target": first_of(targets, 0),
    }
    users = [recipe.get(key) for key in ("grid", "args", "launches", "requires", "let", "scratch")]
    for name in dict.fromkeys(re.findall(r"\w+", json.dumps(users))):
        if name != "if" and all(name in variant for variant in variants):
            choices = [(f"triton_variant == {i}", v[name]) for i, v in enumerate(variants[:-1])]
            names[name] = first_of(choices, json.dumps(variants[-1][name]))
    return names | dict(recipe.get("let", {}))


def read_recipe(path: Path) -> tuple[Json, list[Json]]:
    """The recipe and its launches."""
    recipe = json.loads(path.read_bytes())
    if isinstance(recipe, dict) and "launches" in recipe:
        require_keys(recipe, REQUIRED_KEYS, REQUIRED_KEYS + OWN_KEYS + COPIED_KEYS)
        calls = listed(recipe["launches"])
        for call in calls:
            require_keys(call, REQUIRED_CALL_KEYS, CALL_KEYS)
    else:
        required = REQUIRED_KEYS + REQUIRED_CALL_KEYS
        require_keys(recipe, required, REQUIRED_KEYS + CALL_KEYS + OWN_KEYS + COPIED_KEYS)
        calls = [recipe]
    if any(len(listed(recipe.get(key))) > 1 for key in COPIED_KEYS_OF_TYPES):
        raise RecipeError("a recipe takes one index dtype and one source dtype")
    return recipe, calls


def build(recipe_path: Path, archs: list[int]) -> dict[str, str]:
    """The text of each file to write."""
    recipe, calls = read_recipe(recipe_path)
    source = (recipe_path.parent / recipe["source"]).resolve()
    kernels = [load_kernel(source, call["entry"]) for call in calls]
    variants = [recipe.get("constants", {}) | each for each in recipe.get("variants") or [{}]]
    parameters = [name for kernel in kernels for name in kernel.arg_names]
    for variant in variants:
        require_known("constant", variant, [*parameters, *OPTIONS, "if"])

    files, launches = {}, []
    conditions = ["triton_target != 0", "triton_variant >= 0"]
    for dtype, arch, (number, settings), (step, call) in itertools.product(
        listed(recipe["dtypes"]), archs, enumerate(variants), enumerate(calls)
    ):
        if dtype == "e4m3" and arch < 89:
            conditions.append(f"(dtype != 'e4m3' || triton_target != {arch})")
            continue
        special = specialise(kernels[step], recipe | call, dtype, settings)
        entry = f"{call['entry']}_{dtype}_sm{arch}_{number * len(calls) + step}"
        files[f"{entry}.ptx"], facts = compile_ptx(special.source, arch, settings, entry)
        conditions += special.conditions
        test = f"dtype == '{dtype}' && triton_target == {arch} && triton_variant == {number}"
        launches.append(
            {
                "if": test,
                "entry": entry,
                "grid": call["grid"],
                "block": [32 * facts.num_warps],
                "shared": facts.shared,
                # Triton adds two pointers, to scratch memory that this kernel does not use.
                "args": [*special.args, None, None],
            }
        )
    if "requires" in recipe:
        conditions.append(f"({recipe['requires']})")
    copied = COPIED_KEYS + (("tensor_dtypes",) if "op" in recipe else ())
    manifest = {key: recipe[key] for key in copied if key in recipe} | {
        "source": "{entry}.ptx",
        "requires": " && ".join(dict.fromkeys(conditions)),
        "let": names_for(recipe, variants, archs),
        "launches": launches,
    }
    return files | {"manifest.json": json.dumps(manifest, indent=1) + "\n"}


def architectures(text: str) -> list[int]:
    return sorted({int(name.strip().lower().removeprefix("sm_")) for name in text.split(",")})


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recipe", type=Path, help="a JSON file that names the kernel")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--arch", type=architectures, default=[80, 90], help="default: sm_80,sm_90")
    options = parser.parse_args()
    manifest = options.out / "manifest.json"
    try:
        if manifest.exists() and b'"triton_target"' not in manifest.read_bytes():
            raise RecipeError(f"{manifest} is not this script's own; choose another --out")
        files = build(options.recipe, options.arch)
        options.out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (options.out / name).write_text(text)
    except (RecipeError, OSError, ValueError, SyntaxError, triton.TritonError) as error:
        print(f"{options.recipe}: {error}", file=sys.stderr)
        return 2
    print(manifest)
    return 0


if __name__ == "__main__":
    sys.exit(main())
