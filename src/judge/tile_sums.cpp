#include "judge/tile_sums.hpp"

#include "bounds/dispatch.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "judge/tile_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfcheck::HWY_NAMESPACE {
namespace {

using namespace hwy::HWY_NAMESPACE;
constexpr ScalableTag<double> dd;
constexpr ScalableTag<std::uint64_t> dl;
constexpr ScalableTag<float> d;
constexpr ScalableTag<std::int32_t> di;
using Floats = Vec<ScalableTag<float>>;
using Words = Vec<ScalableTag<std::int32_t>>;
using Flags = Mask<ScalableTag<float>>;

// The measures need few bits, so elements are first put into steps of the output format, as f32.
// A piece's last vector may reach past the batch.
struct InSteps {
  static constexpr std::size_t room = Batch::capacity + TileSums::side;

  // Both count up from the step below the reference. `drift` is -1 for an element that is left out.
  AlignedArray<float, room> got, fraction, reach, drift, noise;
  AlignedArray<std::uint64_t, room> fingerprint;
};

void put_in_steps(const Batch& batch, const BatchValues& gots, const FloatFormat& format,
                  InSteps& out) {
  const auto largest = Set(dd, format.max());
  const auto min_normal = Set(dd, format.min_normal());
  const auto half_epsilon = Set(dd, format.epsilon() / 2);
  const auto exponent_of_two = Set(dl, (0x7FEULL + format.fraction_bits) << 52);
  const auto exponent_field = Set(dl, 0x7FFULL << 52);
  const Rebind<float, decltype(dd)> narrow;
  const std::size_t size = batch.size;
  for (std::size_t i = 0; i < size; i += Lanes(dd)) {
    const auto value = LoadU(dd, batch.value.data() + i);
    const auto error = LoadU(dd, batch.error.data() + i);
    const auto got = LoadU(dd, gots.data() + i);
    const auto counts =
        And(And(error<Set(dd, infinity), error> Zero(dd)),
            And(And(Abs(value) < largest, Abs(got) < largest), Abs(value) >= min_normal));
    const auto bits = BitCast(dl, value);
    const auto hash = Xor(Xor(ShiftRight<46>(bits), ShiftRight<39>(bits)),
                          Xor(ShiftRight<32>(bits), ShiftRight<52>(bits)));
    StoreU(IfThenElseZero(RebindMask(dl, counts), Set(dl, 1) << And(hash, Set(dl, 63))), dl,
           out.fingerprint.data() + i);

    const auto per_ulp = BitCast(dd, exponent_of_two - And(bits, exponent_field));
    const auto steps = Abs(value) * per_ulp;
    const auto got_steps = got * CopySignToAbs(per_ulp, value);
    const auto below = Floor(steps);
    // Half the step that got ends, which is wider in a higher binade.
    const auto binade =
        BitCast(dd, And(BitCast(dl, Max(Abs(got_steps), Set(dd, 1))) - Set(dl, 1), exponent_field));
    StoreU(DemoteTo(narrow, Max(binade * half_epsilon, Set(dd, 0.5))), narrow,
           out.reach.data() + i);
    StoreU(DemoteTo(narrow, got_steps - below), narrow, out.got.data() + i);
    StoreU(DemoteTo(narrow, steps - below), narrow, out.fraction.data() + i);
    StoreU(DemoteTo(narrow,
                    IfThenElse(counts, LoadU(dd, batch.drift.data() + i) * per_ulp, Set(dd, -1))),
           narrow, out.drift.data() + i);
    StoreU(DemoteTo(narrow, LoadU(dd, batch.noise.data() + i) * per_ulp), narrow,
           out.noise.data() + i);
  }
}

// NaN counts as the lowest.
Words fixed_point(Floats x, float lowest, float highest) {
  const Floats within = IfThenElse(x > Set(d, lowest), Min(x, Set(d, highest)), Set(d, lowest));
  // Adding 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shift = Set(d, 0x1p23F);
  return BitCast(di, within * Set(d, TileSums::unit) + shift) - BitCast(di, shift);
}

Words counted(Flags counts, Words measure) {
  return IfThenElseZero(RebindMask(di, counts), measure + Set(di, 1 << TilePiece::first_count));
}

Words also_counted(Flags counts) {
  return IfThenElseZero(RebindMask(di, counts), Set(di, 1 << TilePiece::second_count));
}

void measure(const InSteps& in, TilePiece& piece) {
  Words excess = Zero(di);
  Words bare_excess = Zero(di);
  Words barest_excess = Zero(di);
  Words bias = Zero(di);
  Words chop_chance = Zero(di);
  const std::size_t end = piece.first + piece.count;
  for (std::size_t i = piece.first; i < end; i += Lanes(d)) {
    const Floats got = LoadU(d, in.got.data() + i);
    const Floats fraction = LoadU(d, in.fraction.data() + i);
    const Floats drift = LoadU(d, in.drift.data() + i);
    const Floats noise = LoadU(d, in.noise.data() + i);
    const Flags counts = And(drift >= Zero(d), FirstN(d, end - i));

    const Floats beyond = Max(Abs(got - fraction) - LoadU(d, in.reach.data() + i), Zero(d));
    const Floats legal = drift + noise;
    const Floats ratio = beyond / legal;
    const Words scored = fixed_point(ratio * ratio, 0, TileSums::excess_cap);
    excess += counted(counts, scored);
    bare_excess += counted(And(counts, legal > Set(d, 0.5F)), scored);
    barest_excess += counted(And(counts, legal > Set(d, 1)),
                             Min(scored, Set(di, TileSums::unit * TileSums::barest_cap)));

    const Floats drifted = fraction - drift;
    const Floats shortfall = Min(drifted, Round(drifted)) - got;
    const Flags shows_bias = Set(d, 3) * drift + Set(d, 0.5F) * noise < Set(d, 1);
    bias += counted(And(counts, shows_bias), fixed_point(shortfall + Set(d, 1), 0, 2));

    const Floats steady = IfThenElseZero(drift >= Set(d, 4) * noise, drift);
    const Flags shows_chop = And(counts, And(fraction > Zero(d), steady < Set(d, 0.4F)));
    chop_chance +=
        counted(shows_chop,
                fixed_point(Max(steady, Min(drift, Set(d, 0.37F))) + Set(d, 0.55F), 0.8F, 1)) +
        also_counted(And(shows_chop, got == Zero(d)));
    excess += also_counted(And(shows_chop, fraction > Set(d, 0.75F)));
    bare_excess += also_counted(And(shows_chop, fraction < Set(d, 0.25F)));
  }
  piece.excess = GetLane(SumOfLanes(di, excess));
  piece.bare_excess = GetLane(SumOfLanes(di, bare_excess));
  piece.barest_excess = GetLane(SumOfLanes(di, barest_excess));
  piece.bias = GetLane(SumOfLanes(di, bias));
  piece.chop_chance = GetLane(SumOfLanes(di, chop_chance));
}

std::uint64_t union_of(const std::uint64_t* fingerprints, int count) {
  std::uint64_t all = 0;
  for (int i = 0; i < count; ++i) all |= fingerprints[i];
  return all;
}

bool any_slack(const Batch& batch, const FloatFormat& format) {
  const auto min_normal = Set(dd, format.min_normal());
  const auto eighth_step = Set(dd, format.epsilon() / 8);
  const auto exponent_field = Set(dd, infinity);
  const std::size_t size = batch.size;
  for (std::size_t i = 0; i < size; i += Lanes(dd)) {
    const auto error = Load(dd, batch.error.data() + i);
    const auto binade = Max(And(Load(dd, batch.value.data() + i), exponent_field), min_normal);
    const auto slack = And(Load(dd, batch.drift.data() + i) < error, error > binade * eighth_step);
    if (!AllFalse(dd, slack) && !AllFalse(dd, And(slack, FirstN(dd, size - i)))) return true;
  }
  return false;
}

void measure_all(const Batch& batch, const BatchValues& gots, const FloatFormat& format,
                 std::span<TilePiece> pieces) {
  InSteps steps;
  put_in_steps(batch, gots, format, steps);
  for (TilePiece& piece : pieces) {
    measure(steps, piece);
    // A length that the compiler knows becomes a few vector operations.
    const std::uint64_t* first = steps.fingerprint.data() + piece.first;
    piece.fingerprint = piece.count == TileSums::side ? union_of(first, TileSums::side)
                                                      : union_of(first, piece.count);
  }
}

}  // namespace
}  // namespace halfcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfcheck {

bool has_slack(const Batch& batch, const FloatFormat& format) {
  return HALFCHECK_DISPATCH(any_slack)(batch, format);
}

void measure_pieces(const Batch& batch, const BatchValues& gots, const FloatFormat& format,
                    std::span<TilePiece> pieces) {
  HALFCHECK_DISPATCH(measure_all)(batch, gots, format, pieces);
}

void TileSums::include(const TileSums& other) {
  for (const auto field :
       {&TileSums::count, &TileSums::excess, &TileSums::bare_count, &TileSums::bare_excess,
        &TileSums::barest_count, &TileSums::barest_excess, &TileSums::bias_count, &TileSums::bias,
        &TileSums::chop_count, &TileSums::chopped, &TileSums::chop_chance, &TileSums::high,
        &TileSums::low}) {
    this->*field += other.*field;
  }
  fingerprint |= other.fingerprint;
}

void TilePiece::add_to(TileSums& sums) const {
  const auto unpack = [](std::uint32_t word, std::int64_t& sum, std::int64_t& counted) {
    sum += word % (1U << first_count);
    counted += word % (1U << second_count) >> first_count;
    return word >> second_count;
  };
  sums.high += unpack(excess, sums.excess, sums.count);
  sums.low += unpack(bare_excess, sums.bare_excess, sums.bare_count);
  unpack(barest_excess, sums.barest_excess, sums.barest_count);
  unpack(bias, sums.bias, sums.bias_count);
  sums.chopped += unpack(chop_chance, sums.chop_chance, sums.chop_count);
  sums.fingerprint |= fingerprint;
}

}  // namespace halfcheck
#endif
