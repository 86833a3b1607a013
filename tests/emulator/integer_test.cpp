#include <gtest/gtest.h>

#include "emulator/harness.hpp"

// Expected values are worked out by hand from the semantics in the PTX ISA.
namespace halfcheck::testing {
namespace {

TEST(Integers, AddSubtractAndSaturate) {
  expect_results({
      {"add.u32 r0, 0xFFFFFFFF, 3;", 2},
      {"add.s16 h0, 0x7FFF, 1;", 0x8000},
      {"add.u64 d0, 0xFFFFFFFF, 1;", 0x100000000},
      {"add.sat.s32 r0, 0x7FFFFFFF, 5;", 0x7FFFFFFF},
      {"mov.b32 r1, 0x0001FFFF; add.u16x2 r0, r1, r1;", 0x0002FFFE},
      {"sub.s32 r0, 2, 5;", 0xFFFFFFFD},
      {"sub.sat.s32 r0, -2147483647, 5;", 0x80000000},
      {"neg.s64 d0, 1;", ~0ULL},
      {"abs.s32 r0, -7;", 7},
      {"abs.s16 h0, -32768;", 0x8000},
      {"sad.s32 r0, -3, 4, 10;", 17},
      {"sad.u32 r0, 1, 0xFFFFFFFF, 0;", 0xFFFFFFFE},
  });
}

TEST(Integers, Carry) {
  expect_results({
      {"add.cc.u32 r1, 0xFFFFFFFF, 1; addc.u32 r0, 4, 5;", 10},
      {"add.cc.u64 d1, -1, 1; addc.cc.u64 d1, -1, 0; addc.u64 d0, 0, 0;", 1},
      {"add.cc.u32 r1, -1, 1; addc.u32 r1, 0, 0; addc.u32 r0, 0, 0;", 1},
      {"sub.cc.u32 r1, 0, 1; subc.u32 r0, 5, 2;", 2},
      {"sub.cc.u32 r1, 0, 1; subc.cc.u32 r1, 0, 0xFFFFFFFF; subc.u32 r0, 5, 0;", 4},
      {"mad.lo.cc.u32 r1, -1, -1, -1; madc.hi.u32 r0, -1, -1, 0;", 0xFFFFFFFF},
  });
}

TEST(Integers, Multiply) {
  expect_results({
      {"mul.lo.s32 r0, -3, 5;", 0xFFFFFFF1},
      {"mul.lo.u64 d0, 0x100000001, 0x100000001;", 0x200000001},
      {"mul.hi.u32 r0, -1, -1;", 0xFFFFFFFE},
      {"mul.hi.s32 r0, -1, 2;", 0xFFFFFFFF},
      {"mul.hi.u16 h0, 0xFFFF, 0xFFFF;", 0xFFFE},
      {"mul.hi.u64 d0, -1, 16;", 15},
      {"mul.hi.s64 d0, -1, 16;", ~0ULL},
      {"mul.wide.s32 d0, -2, 0x40000000;", 0xFFFFFFFF80000000},
      {"mul.wide.u32 d0, -1, 2;", 0x1FFFFFFFE},
      {"mul.wide.s16 r0, -2, 0x4001;", 0xFFFF7FFE},
      {"mad.lo.s32 r0, 3, 4, 5;", 17},
      {"mad.wide.u16 r0, 0xFFFF, 2, 2;", 0x20000},
      {"mad.hi.sat.s32 r0, 0x7FFFFFFF, 0x7FFFFFFF, 0x7FFFFFFF;", 0x7FFFFFFF},
      {"mul24.lo.s32 r0, 0x00FFFFFF, 2;", 0xFFFFFFFE},
      {"mul24.hi.u32 r0, 0xFFFFFFFF, 0x10000;", 0xFFFFFF},
      {"mad24.lo.u32 r0, 0x01000002, 3, 1;", 7},
      {"dp4a.u32.u32 r0, 0x010203FF, 0x01010102, 10;", 526},
      {"dp4a.s32.u32 r0, 0x010203FF, 0x01010102, 10;", 14},
      {"dp2a.lo.s32.s32 r0, 0xFFFF0002, 0x07070503, 0;", 1},
      {"dp2a.hi.u32.s32 r0, 0x00030002, 0x04FF0000, 0;", 10},
  });
}

TEST(Integers, DivideAndExtremes) {
  expect_results({
      {"div.s32 r0, -7, 2;", 0xFFFFFFFD},
      {"rem.s32 r0, -7, 2;", 0xFFFFFFFF},
      {"div.u64 d0, -1, 0x100000000;", 0xFFFFFFFF},
      {"rem.u16 h0, 0xFFFF, 10;", 5},
      {"div.s32 r0, -2147483648, -1;", 0x80000000},
      {"rem.s64 d0, 0x8000000000000000, -1;", 0},
      {"div.u32 r1, 1, 0; rem.u32 r1, 1, 0; mov.u32 r0, 1;", 1},
      {"min.s32 r0, -1, 1;", 0xFFFFFFFF},
      {"min.u32 r0, -1, 1;", 1},
      {"max.s16 h0, -5, -9;", 0xFFFB},
      {"max.u64 d0, -1, 1;", ~0ULL},
      {"min.relu.s32 r0, -4, 3;", 0},
      {"mov.b32 r1, 0xFFFF0005; mov.b32 r2, 0x00010002; max.s16x2 r0, r1, r2;", 0x00010005},
  });
}

TEST(Bits, LogicAndShifts) {
  expect_results({
      {"and.b32 r0, 0xC, 0xA;", 0x8},
      {"or.b64 d0, 0xC00000000, 0xA;", 0xC0000000A},
      {"xor.b16 h0, 0xC, 0xA;", 0x6},
      {"not.b16 h0, 1;", 0xFFFE},
      {"cnot.b32 r0, 0;", 1},
      {"cnot.b32 r0, 8;", 0},
      {"mov.pred p1, 1; not.pred p2, p1; or.pred p3, p1, p2; xor.pred p0, p3, p2;", 1},
      {"mov.pred p1, 1; and.pred p0, p1, !p1;", 0},
      {"lop3.b32 r0, 0xF0, 0xCC, 0xAA, 0x1A;", 0x1A},
      {"lop3.b32 r0, 0xF0, 0xCC, 0xAA, 0x01;", 0xFFFFFF01},
      {"shl.b32 r0, 3, 31;", 0x80000000},
      {"shl.b32 r0, 1, 32;", 0},
      {"shl.b64 d0, 1, 40;", 1ULL << 40},
      {"shl.b16 h1, 0xFFFF, 4; shr.u16 h0, h1, 4;", 0x0FFF},
      {"shr.s16 h0, 0x8000, 3;", 0xF000},
      {"shr.s32 r0, -8, 100;", 0xFFFFFFFF},
      {"shr.u32 r0, -8, 32;", 0},
      {"shr.s64 d0, -8, 1;", ~3ULL},
      {"shf.l.wrap.b32 r0, 0x89ABCDEF, 0x01234567, 36;", 0x12345678},
      {"shf.l.clamp.b32 r0, 0x89ABCDEF, 0x01234567, 36;", 0x89ABCDEF},
      {"shf.r.wrap.b32 r0, 0x89ABCDEF, 0x01234567, 8;", 0x6789ABCD},
      {"shf.r.clamp.b32 r0, 0x89ABCDEF, 0x01234567, 40;", 0x01234567},
  });
}

TEST(Bits, FieldsAndCounts) {
  expect_results({
      {"bfe.u32 r0, 0x12345678, 8, 12;", 0x456},
      {"bfe.s32 r0, 0x00000F00, 8, 4;", 0xFFFFFFFF},
      {"bfe.s32 r0, 0x80000000, 28, 20;", 0xFFFFFFF8},
      {"bfe.s32 r0, -1, 4, 0;", 0},
      {"bfe.u64 d0, 0xAB00000000, 32, 8;", 0xAB},
      {"bfi.b32 r0, 0xAB, 0xFFFFFFFF, 4, 8;", 0xFFFFFABF},
      {"bfi.b64 d0, 0xFF, 0, 60, 8;", 0xF000000000000000},
      {"bmsk.wrap.b32 r0, 1, 2;", 6},
      {"bmsk.wrap.b32 r0, 33, 32;", 0},
      {"bmsk.clamp.b32 r0, 28, 40;", 0xF0000000},
      {"szext.wrap.s32 r0, 0x1F0, 40;", 0xFFFFFFF0},
      {"szext.clamp.u32 r0, 0x1F0, 40;", 0x1F0},
      {"szext.wrap.s32 r0, -1, 0;", 0},
      {"popc.b64 r0, 0xF0000000F;", 8},
      {"clz.b32 r0, 0;", 32},
      {"clz.b64 r0, 1;", 63},
      {"brev.b32 r0, 0x00000013;", 0xC8000000},
      {"brev.b64 d0, 2;", 1ULL << 62},
      {"bfind.u32 r0, 0x50;", 6},
      {"bfind.s32 r0, -3;", 1},
      {"bfind.s64 r0, -1;", 0xFFFFFFFF},
      {"bfind.shiftamt.u32 r0, 0x50;", 25},
      {"fns.b32 r0, 0xAAAAAAAA, 3, 1;", 3},
      {"fns.b32 r0, 0xAAAAAAAA, 2, -1;", 1},
      {"fns.b32 r0, 0xAAAAAAAA, 2, 3;", 7},
      {"fns.b32 r0, 0xAAAAAAAA, 2, 0;", 0xFFFFFFFF},
      {"prmt.b32 r0, 0x83221100, 0x77665544, 0xB740;", 0xFF774400},
      {"prmt.b32.f4e r0, 0x33221100, 0x77665544, 1;", 0x44332211},
      {"prmt.b32.b4e r0, 0x33221100, 0x77665544, 1;", 0x66770011},
      {"prmt.b32.rc16 r0, 0x33221100, 0, 1;", 0x33223322},
  });
}

TEST(Integers, CompareAndSelect) {
  expect_results({
      {"setp.lt.s32 p0, -1, 0;", 1},
      {"setp.lt.u32 p0, -1, 0;", 0},
      {"setp.hs.u64 p0, -1, 5;", 1},
      {"setp.ge.s16 p0, 0x8000, 0;", 0},
      {"setp.ne.b32 p1|p0, 4, 4;", 1},
      {"mov.pred p1, 1; setp.eq.and.s32 p0, 4, 4, !p1;", 0},
      {"mov.pred p1, 1; @p1 setp.le.xor.s32 p1|p0, 4, 4, p1;", 1},
      {"set.gt.u32.s32 r0, 5, 4;", 0xFFFFFFFF},
      {"set.gt.f32.s32 r0, 5, 4;", 0x3F800000},
      {"mov.pred p1, 0; selp.b64 d0, 1, 2, p1;", 2},
      {"slct.u32.s32 r0, 1, 2, 0;", 1},
      {"slct.u32.f32 r0, 1, 2, 0f80000001;", 2},
      {"slct.ftz.u32.f32 r0, 1, 2, 0f80000001;", 1},
  });
}

TEST(Integers, ConvertPackAndUnpack) {
  expect_results({
      {"cvt.s64.s32 d0, -2;", ~1ULL},
      {"cvt.u64.u32 d0, -2;", 0xFFFFFFFE},
      {"cvt.u32.u64 r0, 0x500000007;", 7},
      {"mov.b32 r1, 0x180; cvt.s32.s8 r0, r1;", 0xFFFFFF80},
      {"mov.b64 d1, 0x180000000; cvt.s64.s32 d0, d1;", 0xFFFFFFFF80000000},
      {"cvt.s8.u32 r0, 0x1F0;", 0xFFFFFFF0},
      {"cvt.u16.s32 r0, -1;", 0xFFFF},
      {"cvt.sat.u8.s32 r0, 300;", 255},
      {"cvt.sat.u32.s64 r0, -1;", 0},
      {"cvt.sat.s32.u32 r0, -1;", 0x7FFFFFFF},
      {"cvt.pack.sat.s16.s32 r0, 70000, -70000;", 0x7FFF8000},
      {"cvt.pack.sat.u8.s32.b32 r0, 300, -1, 0xABCD;", 0xABCDFF00},
      {"mov.b16 h1, 1; mov.b16 h2, 2; mov.b32 r0, {h1, h2};", 0x00020001},
      {"mov.b16 h1, 1; mov.b16 h2, 2; mov.b64 d0, {h1, h2, h2, h2};", 0x0002000200020001},
      {"mov.b64 d1, 0x1111222233334444; mov.b64 {_, r0}, d1;", 0x11112222},
      {"mov.b64 d1, 0x1111222233334444; mov.b64 {h1, h2, h0, h3}, d1;", 0x2222},
  });
}

}  // namespace
}  // namespace halfcheck::testing
