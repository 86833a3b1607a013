"""The forms of PTX instructions that instruction_check.py runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

ROUNDINGS = ("rn", "rz", "rm", "rp")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
WORDS = ("b16", "b32", "b64")
ORDERED = ("eq", "ne", "lt", "le", "gt", "ge")
UNORDERED = ("equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan")


@dataclass(frozen=True)
class Form:
    """`operands` is PTX in which <kind> is an input, and [kind] a result."""

    opcode: str
    operands: str
    before: str = ""
    after: str = ""
    label: str = ""

    @property
    def name(self) -> str:
        return f"{self.opcode} {self.label}".strip()

    @property
    def is_approximate(self) -> bool:
        return ".approx" in self.opcode or ".full" in self.opcode


def plain(opcode: str, result: str, *inputs: str) -> Form:
    return Form(opcode, ", ".join([f"[{result}]", *(f"<{kind}>" for kind in inputs)]))


def uniform(opcode: str, kind: str, inputs: int) -> Form:
    return plain(f"{opcode}.{kind}", kind, *[kind] * inputs)


def float_arithmetic() -> Iterator[Form]:
    arities = {"add": 2, "sub": 2, "mul": 2, "fma": 3, "div": 2, "rcp": 1, "sqrt": 1}
    for (name, arity), rounding in product(arities.items(), ROUNDINGS):
        for flush, kind in (("", "f32"), (".ftz", "f32"), ("", "f64")):
            yield uniform(f"{name}.{rounding}{flush}", kind, arity)
    for name in ("add", "sub", "mul", "fma"):
        yield uniform(f"{name}.rn.sat", "f32", arities[name])
        for kind in HALVES:
            for modifier in ("", ".ftz", ".sat") if kind.startswith("f16") else ("",):
                yield uniform(f"{name}.rn{modifier}", kind, arities[name])
    for kind in HALVES:
        yield uniform("fma.rn.relu", kind, 3)
    for kind in ("f32", "f64", *HALVES):
        for flush in ("", ".ftz") if kind in ("f32", "f16", "f16x2") else ("",):
            yield from (uniform(name + flush, kind, 1) for name in ("abs", "neg"))
            for more in ("",) if kind == "f64" else ("", ".NaN", ".xorsign.abs"):
                yield from (uniform(name + flush + more, kind, 2) for name in ("min", "max"))
    yield from (uniform("copysign", kind, 2) for kind in ("f32", "f64"))


def approximations() -> Iterator[Form]:
    for flush in ("", ".ftz"):
        for name in ("ex2", "lg2", "sin", "cos", "rcp", "sqrt", "rsqrt"):
            yield uniform(f"{name}.approx{flush}", "f32", 1)
        yield from (uniform(name + flush, "f32", 2) for name in ("div.approx", "div.full"))
        yield uniform(f"rsqrt.approx{flush}", "f64", 1)
    yield uniform("rcp.approx.ftz", "f64", 1)
    yield from (uniform("tanh.approx", kind, 1) for kind in ("f32", "f16", "bf16"))
    yield uniform("ex2.approx", "f16", 1)
    yield uniform("ex2.approx.ftz", "bf16", 1)


def comparisons() -> Iterator[Form]:
    for test, kind in product(ORDERED + UNORDERED, ("f16", "bf16", "f32", "f64")):
        yield plain(f"setp.{test}.{kind}", "pred", kind, kind)
    for test, kind in product(ORDERED, INTEGERS):
        yield plain(f"setp.{test}.{kind}", "pred", kind, kind)
    for test, kind in product(("lt", "neu"), ("f16x2", "bf16x2")):
        yield plain(f"set.{test}.{kind}.{kind}", kind, kind, kind)
        yield plain(f"set.{test}.u32.{kind}", "u32", kind, kind)
    yield from (plain(f"setp.lt.ftz.{kind}", "pred", kind, kind) for kind in ("f16", "f32"))
    classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    for test, kind in product(classes, ("f32", "f64")):
        yield plain(f"testp.{test}.{kind}", "pred", kind)
    yield from (plain(f"slct.b32.{kind}", "b32", "b32", "b32", kind) for kind in ("s32", "f32"))


def conversions() -> Iterator[Form]:
    def cvt(modifiers: str, to: str, source: str, inputs: int = 1) -> Form:
        return plain(f"cvt{modifiers}.{to}.{source}", to, *[source] * inputs)

    floats = ("f16", "bf16", "f32", "f64")
    narrowings = [("f32", "f64"), *product(("f16", "bf16"), ("f32", "f64"))]
    for rounding in ROUNDINGS:
        yield from (cvt(f".{rounding}", to, source) for to, source in narrowings)
        for kind in floats:
            yield cvt(f".{rounding}i", kind, kind)
            yield from (cvt(f".{rounding}i", integer, kind) for integer in INTEGERS)
            yield from (cvt(f".{rounding}", kind, integer) for integer in INTEGERS)
    yield from (cvt("", wide, narrow) for narrow, wide in narrowings)
    yield from (cvt(".rn", "f16", "bf16"), cvt(".rn", "bf16", "f16"))
    yield from (cvt(more, "f32", "f32") for more in (".ftz", ".sat"))
    yield from (cvt(more, "f16", "f32") for more in (".rn.ftz", ".rn.sat"))
    yield from (cvt(".rn.ftz", "f32", "f64"), cvt(".ftz", "f64", "f32"))
    for rounding, more in product((".rn", ".rz"), ("", ".relu", ".satfinite")):
        yield from (cvt(rounding + more, to, "f32", 2) for to in ("f16x2", "bf16x2"))
    for modifiers in (".rna", ".rna.satfinite", ".rn", ".rz", ".rn.relu"):
        yield cvt(modifiers, "tf32", "f32")
    for pair in ("e4m3x2", "e5m2x2"):
        yield cvt(".rn", "f16x2", pair)
        for modifiers in (".rn.satfinite", ".rn.satfinite.relu"):
            yield from (cvt(modifiers, pair, "f32", 2), cvt(modifiers, pair, "f16x2"))
    yield from (cvt("", to, source) for to, source in product(INTEGERS, INTEGERS))
    for to, source in product(("s16", "u16"), ("s32", "u32", "s64")):
        yield cvt(".sat", to, source)


def integer_arithmetic() -> Iterator[Form]:
    for kind in INTEGERS:
        for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max"):
            yield uniform(name, kind, 2)
        yield from (uniform(name, kind, 3) for name in ("mad.lo", "mad.hi", "sad"))
        # The ISA leaves division by zero open.
        yield from (
            plain(f"{name}.{kind}", kind, kind, f"odd{kind[1:]}") for name in ("div", "rem")
        )
        yield plain(f"shr.{kind}", kind, kind, "count")
    yield from (uniform(name, kind, 1) for name, kind in product(("abs", "neg"), INTEGERS[::2]))
    for narrow, wide in zip(INTEGERS, INTEGERS[2:], strict=False):
        yield plain(f"mul.wide.{narrow}", wide, narrow, narrow)
        yield plain(f"mad.wide.{narrow}", wide, narrow, narrow, wide)
    for kind in ("s32", "u32"):
        yield from (uniform(f"mul24.{half}", kind, 2) for half in ("lo", "hi"))
        yield from (uniform(f"mad24.{half}", kind, 3) for half in ("lo", "hi"))
        for name, other in product(("dp4a", "dp2a.lo", "dp2a.hi"), ("s32", "u32")):
            yield uniform(f"{name}.{other}", kind, 3)
    yield from (uniform(name, "s32", 2) for name in ("add.sat", "sub.sat"))


def bit_operations() -> Iterator[Form]:
    for kind in WORDS:
        yield from (uniform(name, kind, 2) for name in ("and", "or", "xor"))
        yield from (uniform(name, kind, 1) for name in ("not", "cnot"))
        yield plain(f"shl.{kind}", kind, kind, "count")
    for kind in WORDS[1:]:
        yield from (plain(f"{name}.{kind}", "u32", kind) for name in ("popc", "clz"))
        yield uniform("brev", kind, 1)
        yield plain(f"bfi.{kind}", kind, kind, kind, "count", "count")
    for kind in INTEGERS[2:]:
        yield plain(f"bfe.{kind}", kind, kind, "count", "count")
        yield from (plain(f"bfind{more}.{kind}", "u32", kind) for more in ("", ".shiftamt"))
    for mode in ("clamp", "wrap"):
        yield from (plain(f"shf.{way}.{mode}.b32", "b32", "b32", "b32", "count") for way in "lr")
        yield plain(f"bmsk.{mode}.b32", "b32", "count", "count")
        yield from (plain(f"szext.{mode}.{kind}", kind, kind, "count") for kind in ("s32", "u32"))
    for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"):
        yield plain(f"prmt.b32{mode}", "b32", "b32", "b32", "b32")
    yield Form("lop3.b32", "[b32], <b32>, <b32>, <b32>, 0x6B")


def warp_operations() -> Iterator[Form]:
    for mode, clamp in product(("up", "down", "bfly", "idx"), ("0", "0x1F", "0x1800", "0x181F")):
        yield Form(
            f"shfl.sync.{mode}.b32", f"[b32]|[pred], <b32>, <count>, {clamp}, -1", label=clamp
        )
    for name, kind in product(("add", "min", "max"), ("s32", "u32")):
        yield Form(f"redux.sync.{name}.{kind}", f"[{kind}], <{kind}>, -1")
    yield Form("match.any.sync.b32", "[b32], <count>, -1")
    yield Form("movmatrix.sync.aligned.m8n8.trans.b16", "[b32], <b32>")
    for count, way in product((1, 2, 4), ("", ".trans")):
        yield Form(
            f"ldmatrix.sync.aligned.m8n8.x{count}{way}.shared.b16",
            f"{vector('[b32]', count)}, [line]",
            before=fill_shared("b32"),
        )


def atomics() -> Iterator[Form]:
    additions = ["add.f32", "add.f64", *(f"add.noftz.{kind}" for kind in HALVES)]
    for name in (*additions, "min.s32", "max.u32", "inc.u32", "dec.u32"):
        kind = name.rpartition(".")[2]
        word = "b16" if kind.endswith("16") else "b64" if kind == "f64" else "b32"
        for space, cell in (("global", "cell"), ("shared", "line")):
            yield Form(
                f"atom.{space}.{name}",
                f"[{kind}], [{cell}], <{kind}>",
                before=f"st.{space}.{word} [{cell}], <{kind}>;",
                after=f"ld.{space}.{word} [{kind}], [{cell}];",
            )


def vector(element: str, count: int) -> str:
    return "{" + ", ".join([element] * count) + "}"


def fill_shared(kind: str) -> str:
    """16 KiB, from 128 threads."""
    stores = (f"st.shared.v4.b32 [line+{2048 * i}], {vector(f'<{kind}>', 4)};" for i in range(8))
    return "\n".join(stores) + "fence.proxy.async; bar.sync 0;"


# Factors as a register holds them, and how many make 32 bytes.
FACTORS = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "e5m2": 32, "s8": 32}
SPREADS = ("near", "far", "tiny", "any")


def accumulators(factor: str) -> tuple[str, ...]:
    return {"s8": ("s32",), "bf16": ("f32",), "tf32": ("f32",)}.get(factor, ("f32", "f16"))


def warp_product(factor: str, total: str, depth: int, spread: str, registers: int) -> Form:
    """`registers` hold a thread's part of B, and twice as many hold its part of A."""
    sums = 2 if total == "f16" else 4
    element = f"<{factor}:{spread}>"
    operands = (
        vector("[f64]" if total == "f64" else "[b32]", sums),
        vector(element, 2 * registers),
        vector(element, registers),
        vector(f"<{total}:{spread}>", sums),
    )
    opcode = f"mma.sync.aligned.m16n8k{depth}.row.col.{total}.{factor}.{factor}.{total}"
    return Form(opcode, ", ".join(operands), label=spread)


def warp_products() -> Iterator[Form]:
    for (factor, depth), registers, spread in product(FACTORS.items(), (2, 1), SPREADS):
        for total in accumulators(factor):
            yield warp_product(factor, total, depth * registers // 2, spread, registers)
    yield from (warp_product("f64", "f64", 8, spread, 2) for spread in SPREADS)


def warpgroup_product(factor: str, total: str, spread: str, swizzle: int, transposed: int) -> Form:
    registers = [f"sum{i}" for i in range(4 if total == "f16" else 8)]
    # The leading offset is 2 KiB and the stride 1 KiB, so no layout's tiles overlap by accident.
    descriptor = swizzle << 62 | 64 << 32 | 128 << 16
    options = {"s8": "", "f16": f", 1, 1, {transposed}, {transposed}"}
    options["bf16"] = options["f16"]
    before = f".reg .b32 sum<8>; .reg .b64 a, b; {fill_shared(f'{factor}:{spread}')}"
    before += f"or.b64 a, tiles, {descriptor:#x}; add.u64 b, a, 512;"
    before += "".join(f"mov.b32 {register}, <{total}:{spread}>;" for register in registers)
    return Form(
        f"wgmma.mma_async.sync.aligned.m64n16k{FACTORS[factor]}.{total}.{factor}.{factor}",
        f"{{{', '.join(registers)}}}, a, b, 1{options.get(factor, ', 1, 1')}",
        before=before + "wgmma.fence.sync.aligned;",
        after="wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        + "".join(f"mov.b32 [b32], {register};" for register in registers),
        label=f"{spread} swizzle={swizzle} transposed={transposed}",
    )


def warpgroup_products() -> Iterator[Form]:
    for factor, spread in product(FACTORS, SPREADS):
        yield from (
            warpgroup_product(factor, total, spread, 0, 0) for total in accumulators(factor)
        )
    for swizzle, transposed in list(product(range(4), (0, 1)))[1:]:
        yield warpgroup_product("bf16", "f32", "near", swizzle, transposed)


FORMS = [
    *float_arithmetic(),
    *approximations(),
    *comparisons(),
    *conversions(),
    *integer_arithmetic(),
    *bit_operations(),
    *warp_operations(),
    *atomics(),
    *warp_products(),
    *warpgroup_products(),
]
