// Part of product.cpp: tensor_core_dot() in f32 and 32-bit integers, for `width` rows at once.
// It doubts each result that those cannot be trusted with, and leaves it to the plain model.

using Words [[gnu::vector_size(4 * width)]] = std::uint32_t;
using Ints [[gnu::vector_size(4 * width)]] = std::int32_t;
using Floats [[gnu::vector_size(4 * width)]] = float;
using Shorts [[gnu::vector_size(4 * width)]] = std::int16_t;
using Quad = std::array<Words, 4>;

inline constexpr unsigned passes = product_rows / width;
inline constexpr unsigned tile_words = sizeof(Tile) / 4;
inline constexpr unsigned columns_at_once = width == 16 ? 8 : 4;  // As many as registers allow.
inline constexpr std::uint32_t sign_bit = 1U << 31;

// While a block's largest exponent is in this range, its scale, its result and every term that is
// not truncated to zero are normal f32 numbers: 32 products and c stay below 2^(119 + 8).
inline constexpr int least_trusted = -100;
inline constexpr int most_trusted = 119;
// Exponents that put a product far below that range and, even with a zero factor, far above it.
inline constexpr std::int16_t zero_exponent = -2000;
inline constexpr std::int16_t special_exponent = 8000;

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

// Interleaves two words of each 128 bits of a and b.
template <unsigned first, std::size_t... i>
Words zip(Words a, Words b, std::index_sequence<i...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (i % 2 * width + i / 4 * 4 + first + i % 4 / 2)...);
}

// Turns whole rows of tiles into a vector for each of their four words, and back.
inline Quad transpose(Quad quad) {
  constexpr std::make_index_sequence<width> lanes;
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    quad = {zip<0>(quad[0], quad[2], lanes), zip<2>(quad[0], quad[2], lanes),
            zip<0>(quad[1], quad[3], lanes), zip<2>(quad[1], quad[3], lanes)};
  }
  return quad;
}

inline unsigned row_in(unsigned pass, unsigned lane) {
  return pass * width + lane % 4 * (width / 4) + lane / 4;
}

inline Quad load_rows(const Tile* upper, const Tile* lower, unsigned pass) {
  Quad quad;
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = row_in(pass, i);
    std::memcpy(&quad[i], &(*(row < tile_rows ? upper : lower))[row % tile_rows], sizeof(Words));
  }
  return transpose(quad);
}

inline void store_rows(Tile* upper, Tile* lower, unsigned pass, const Quad& words) {
  const Quad quad = transpose(words);
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = row_in(pass, i);
    std::memcpy(static_cast<void*>(&(*(row < tile_rows ? upper : lower))[row % tile_rows]),
                &quad[i], sizeof(Words));
  }
}

// An infinity or NaN may come out as a finite number, but one above its format's largest.
inline Floats widen(Words codes, const Widening& widening) {
  return Floats(Words(Ints(codes) >> widening.shift) & widening.mask) * widening.scale;
}

// The elements of `width` words. Their exponents lie in pairs, which halves the search for the
// largest.
template <unsigned per_word>
struct Unpacked {
  static constexpr unsigned per_pair = per_word == 1 ? 1 : 2;
  static constexpr unsigned pairs = per_word / per_pair;
  std::array<Floats, per_word> values;
  std::array<Words, pairs> exponents;

  void unpack(Words words, const Widening& widening) {
#pragma GCC unroll 4
    for (unsigned i = 0; i < per_word; ++i)
      values[i] = widen(words << (32 - 32 / per_word * (i + 1)), widening);
#pragma GCC unroll 2
    for (unsigned pair = 0; pair < pairs; ++pair) {
      const auto first = Words(values[pair * per_pair]);
      // A tf32 subnormal may have all its bits in the low half.
      const Words both =
          per_word == 1
              ? first >> 16 | Words((first << 16) != 0) >> 31
              : first >> 16 | (Words(values[pair * per_pair + per_pair - 1]) & 0xFFFF0000);
      const Shorts magnitudes = Shorts(both) & 0x7FFF;
      const Shorts finite = larger(magnitudes >> 7, Shorts{} + widening.least_exponent);
      const Shorts nonzero = magnitudes > widening.largest ? Shorts{} + special_exponent : finite;
      exponents[pair] = Words(magnitudes == 0 ? Shorts{} + zero_exponent : nonzero);
    }
  }
};

// Adding 1.5 * 2^23 steps of f16 leaves f32 with f16's spacing. A zero comes out positive.
inline Floats round_to_f16(Floats value) {
  const Ints binade = larger(Ints(value) & 0x7F800000, Ints{} + ((127 - 14) << 23));
  const auto shifter = Floats(Words(binade) + (13 << 23 | 1 << 22));
  return (value + shifter) - shifter;
}

inline Floats power_of_two(Ints exponent) { return Floats(Words(exponent + 127) << 23); }

// A column's running sums, and in the sign bits, which of them are in doubt.
struct Column {
  Floats sum;
  Ints doubt;

  void doubt_above(float limit) {
    doubt |= std::bit_cast<std::int32_t>(limit) - Ints(Words(sum) & ~sign_bit);
  }
};
using Columns = std::array<Column, panel_columns>;

inline constexpr auto f16_max = static_cast<float>(formats::f16.max());

template <unsigned per_word, bool in_f16>
class Multiplier {
 public:
  Multiplier(const ProductForm& form, const ProductTiles& tiles)
      : form_(form), tiles_(tiles), arithmetic_(arithmetics[form.arithmetic]) {}

  void run() {
    const Widening for_a = widening_for(form_.a);
    const Widening for_b = widening_for(form_.b);
    for (unsigned step = 0; step < form_.depth; ++step) {
      for (unsigned pass = 0; pass < passes; ++pass) {
        const Quad words = load_rows(tiles_.a[2 * step], tiles_.a[2 * step + 1], pass);
#pragma GCC unroll 4
        for (unsigned i = 0; i < 4; ++i) a_[pass][4 * step + i].unpack(words[i], for_a);
      }
    }
    for (unsigned panel = 0; panel < tiles_.panels; ++panel) {
      for (unsigned step = 0; step < form_.depth; ++step)
        unpack_b(*tiles_.b[panel * form_.depth + step], b_[step], for_b);
      for (unsigned pass = 0; pass < passes; ++pass) compute(panel, pass);
    }
  }

 private:
  using Part = Unpacked<per_word>;
  template <class T>
  using Group = std::array<T, columns_at_once>;
  struct UnpackedTile {
    std::array<std::array<float, tile_words>, per_word> values;
    std::array<std::array<std::uint32_t, tile_words>, Part::pairs> exponents;
  };
  // The products of `pairs` pairs from `first_pair` on, in each word of some steps along k.
  struct Block {
    unsigned first_step;
    unsigned end_step;
    unsigned first_pair;
  };

  Widening widening_for(Element element) const {
    Widening widening = widenings[static_cast<std::size_t>(element)];
    if (arithmetic_.as_f16_halves) widening.least_exponent = 127 + formats::f16.min_exponent();
    return widening;
  }

  static void unpack_b(const Tile& tile, UnpackedTile& to, const Widening& widening) {
    for (unsigned first = 0; first < tile_words; first += width) {
      Words words;
      std::memcpy(&words, &tile[first / 4], sizeof(Words));
      Part part;
      part.unpack(words, widening);
#pragma GCC unroll 4
      for (unsigned i = 0; i < per_word; ++i)
        std::memcpy(&to.values[i][first], &part.values[i], sizeof(Words));
#pragma GCC unroll 2
      for (unsigned i = 0; i < Part::pairs; ++i)
        std::memcpy(&to.exponents[i][first], &part.exponents[i], sizeof(Words));
    }
  }

  void compute(unsigned panel, unsigned pass) {
    Columns columns;
    load_c(panel, pass, columns);
    if (per_word == 4 && arithmetic_.as_f16_halves) {
      add_in_halves(pass, columns);
    } else {
      const unsigned steps = arithmetic_.block / (4 * per_word);
      for (unsigned step = 0; step < form_.depth; step += steps) {
        add_block<Part::pairs>(pass, {step, std::min<unsigned>(step + steps, form_.depth), 0},
                               columns);
      }
    }
    store_d(panel, pass, columns);
    Ints doubts{};
#pragma GCC unroll 8
    for (const Column& column : columns) doubts |= column.doubt;
    std::int32_t any = 0;
    for (unsigned lane = 0; lane < width; ++lane) any |= doubts[lane];
    if (any >= 0) return;
    PlainPanel plain(form_, tiles_, panel);
    for (unsigned n = 0; n < panel_columns; ++n) {
      for (unsigned lane = 0; lane < width; ++lane) {
        if (columns[n].doubt[lane] < 0) plain.compute(row_in(pass, lane), n);
      }
    }
  }

  void add_in_halves(unsigned pass, Columns& columns) {
    std::array<Floats, panel_columns> c;
#pragma GCC unroll 8
    for (unsigned n = 0; n < panel_columns; ++n) {
      c[n] = columns[n].sum;
      columns[n].sum = Floats{};
    }
    for (unsigned pair = 0; pair < Part::pairs; ++pair)
      add_block<1>(pass, {0, form_.depth, pair}, columns);
    for (unsigned n = 0; n < panel_columns; ++n) {
      columns[n].sum += c[n];
      if (in_f16) columns[n].sum = round_to_f16(columns[n].sum);
      columns[n].doubt_above(in_f16 ? f16_max : std::numeric_limits<float>::max());
    }
  }

  void load_c(unsigned panel, unsigned pass, Columns& columns) const {
    const Tile* const* c = tiles_.c + panel * accumulator_tiles(form_.c);
    if (form_.c == Element::f16) {
      constexpr Widening widening = widenings[static_cast<std::size_t>(Element::f16)];
      const Quad words = load_rows(c[0], c[1], pass);
#pragma GCC unroll 8
      for (unsigned n = 0; n < panel_columns; ++n) {
        columns[n] = {widen(words[n / 2] << (n % 2 == 0 ? 16 : 0), widening), Ints{}};
        columns[n].doubt_above(f16_max);
      }
      return;
    }
    const Quad even = load_rows(c[0], c[2], pass);
    const Quad odd = load_rows(c[1], c[3], pass);
#pragma GCC unroll 8
    for (unsigned n = 0; n < panel_columns; ++n)
      columns[n] = {Floats(n % 2 == 0 ? even[n / 2] : odd[n / 2]), Ints{}};
  }

  void store_d(unsigned panel, unsigned pass, Columns& columns) const {
    Tile* const d = tiles_.d + panel * accumulator_tiles(form_.d);
    if (form_.d == Element::f16) {
      Quad words{};
#pragma GCC unroll 8
      for (unsigned n = 0; n < panel_columns; ++n) {
        const Words sign = Words(columns[n].sum) & sign_bit;
        if (!in_f16) {
          columns[n].doubt_above(f16_max);
          columns[n].sum = round_to_f16(columns[n].sum);
        }
        const Words code = (Words(columns[n].sum * 0x1p-112F) & ~sign_bit) >> 13 | sign >> 16;
        words[n / 2] |= (code & 0xFFFF) << (n % 2 * 16);
      }
      store_rows(d, d + 1, pass, words);
      return;
    }
#pragma GCC unroll 2
    for (unsigned odd = 0; odd < 2; ++odd) {
      store_rows(d + odd, d + 2 + odd, pass,
                 {Words(columns[odd].sum), Words(columns[2 + odd].sum), Words(columns[4 + odd].sum),
                  Words(columns[6 + odd].sum)});
    }
  }

  template <unsigned pairs>
  void add_block(unsigned pass, Block block, Columns& columns) const {
    for (unsigned first = 0; first < panel_columns; first += columns_at_once) {
      Column* const group = &columns[first];
      const Group<Shorts> largest = largest_exponents<pairs>(pass, block, first);
      Group<Floats> scales;
      Group<Words> totals;
#pragma GCC unroll 8
      for (unsigned n = 0; n < columns_at_once; ++n) {
        scales[n] = power_of_two(arithmetic_.kept_bits - block_exponent(largest[n], group[n]));
        totals[n] = Words(__builtin_convertvector(group[n].sum * scales[n], Ints));
      }
      for (unsigned step = block.first_step; step < block.end_step; ++step) {
        const Group<Words> units = add_products<pairs>(pass, step, block.first_pair, first, scales);
#pragma GCC unroll 8
        for (unsigned n = 0; n < columns_at_once; ++n) {
          const Words total = totals[n] + units[n];
          group[n].doubt |= Ints((total ^ totals[n]) & (total ^ units[n]));  // It overflowed.
          totals[n] = total;
        }
      }
#pragma GCC unroll 8
      for (unsigned n = 0; n < columns_at_once; ++n) normalise(totals[n], scales[n], group[n]);
    }
  }

  template <unsigned pairs>
  Group<Shorts> largest_exponents(unsigned pass, Block block, unsigned first) const {
    Group<Shorts> largest;
#pragma GCC unroll 8
    for (Shorts& exponents : largest) exponents = Shorts{} + zero_exponent;
    for (unsigned word = 4 * block.first_step; word < 4 * block.end_step; ++word) {
#pragma GCC unroll 2
      for (unsigned i = 0; i < pairs; ++i) {
        const auto a = Shorts(a_[pass][word].exponents[block.first_pair + i]);
        const std::uint32_t* b =
            &b_[word / 4].exponents[block.first_pair + i][4 * first + word % 4];
#pragma GCC unroll 8
        for (unsigned n = 0; n < columns_at_once; ++n)
          largest[n] = larger(largest[n], a + Shorts(Words{} + b[4 * n]));
      }
    }
    return largest;
  }

  Ints block_exponent(Shorts of_products, Column& column) const {
    constexpr int least_of_c = (in_f16 ? formats::f16 : formats::f32).min_exponent();
    const Ints products =
        (Ints(larger(of_products, Shorts(Words(of_products) << 16))) >> 16) - 2 * 127;
    const auto magnitude = Ints(Words(column.sum) & ~sign_bit);
    const Ints with_c = larger(products, larger((magnitude >> 23) - 127, Ints{} + least_of_c));
    const Ints exponent = magnitude == 0 ? products : with_c;
    column.doubt |=
        (most_trusted - exponent) | ((exponent - least_trusted) & (zero_exponent / 2 - exponent));
    return larger(exponent, Ints{} + (in_f16 ? arithmetic_.f16_floor : least_trusted));
  }

  // A step has at most 16 products, each below 4 * 2^25 units, so their sum fits.
  template <unsigned pairs>
  Group<Words> add_products(unsigned pass, unsigned step, unsigned first_pair, unsigned first,
                            const Group<Floats>& scales) const {
    Group<Words> units;
#pragma GCC unroll 8
    for (Words& sum : units) sum = Words{};
    for (unsigned word = 0; word < 4; ++word) {
#pragma GCC unroll 4
      for (unsigned i = 0; i < pairs * Part::per_pair; ++i) {
        const unsigned element = first_pair * Part::per_pair + i;
        const Floats a = a_[pass][4 * step + word].values[element];
        const float* b = &b_[step].values[element][4 * first + word];
#pragma GCC unroll 8
        for (unsigned n = 0; n < columns_at_once; ++n)
          units[n] += Words(__builtin_convertvector(a * b[4 * n] * scales[n], Ints));
      }
    }
    return units;
  }

  void normalise(Words total, Floats scale, Column& column) const {
    const Words magnitude = Ints(total) < 0 ? -total : total;
    column.doubt |= Ints(magnitude);
    // With the bit below the 24 that it keeps cleared, the conversion truncates.
    const Floats truncated = __builtin_convertvector(Ints(magnitude & ~(magnitude >> 24)), Floats);
    Words bits = Words(truncated) | (total & sign_bit);
    if (in_f16) {  // Rounds to odd, so that only the rounding to f16 counts.
      bits |= (Words(__builtin_convertvector(truncated, Ints)) - magnitude) >> 31;
    } else {
      bits &= ~0U << (23 - arithmetic_.result_bits);
    }
    column.sum = Floats(bits) * Floats((2 * 127U << 23) - Words(scale));
    if (!in_f16) return;
    column.sum = round_to_f16(column.sum);
    column.doubt_above(f16_max);
  }

  const ProductForm form_;
  const ProductTiles tiles_;
  const Arithmetic arithmetic_;
  std::array<std::array<Part, 8>, passes> a_;
  alignas(Words) std::array<UnpackedTile, 2> b_;
};

template <unsigned per_word, bool in_f16>
[[gnu::flatten, gnu::noinline]] void multiply_as(const ProductForm& form,
                                                 const ProductTiles& tiles) {
  Multiplier<per_word, in_f16>(form, tiles).run();
}

inline void multiply(const ProductForm& form, const ProductTiles& tiles) {
  if (form.a == Element::tf32) {
    multiply_as<1, false>(form, tiles);
  } else if (size_of(form.a) == 2) {
    form.sums_in_f16() ? multiply_as<2, true>(form, tiles) : multiply_as<2, false>(form, tiles);
  } else {
    form.sums_in_f16() ? multiply_as<4, true>(form, tiles) : multiply_as<4, false>(form, tiles);
  }
}
