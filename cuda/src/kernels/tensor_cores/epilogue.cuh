#pragma once

// Moves a GEMM's accumulators between registers and global memory. mma.sync and wgmma lay out a
// warp's accumulators in the same way, as a *strip*: a row of 16 x 16 fragments (see mma.cuh).
// Every loop here is unrolled, and all lanes of the warp must call each function together.

#include "kernels/tensor_cores/mma.cuh"
#include "kernels/tile_scheduler.cuh"

namespace twinrank::cuda::kernels {

template <std::size_t kFragments>
using Strip = std::array<AccumulatorFragment, kFragments>;

/// A strip is handled in *spans* of two fragments, which have one column for each lane.
constexpr int kSpanColumns = 2 * kFragmentSide;
/// A lane has 4 pairs of adjacent values in each of its two rows of a span, 8 columns apart.
constexpr int kSpanPairs = 4;

/// The first value of a lane's pair. Pairs are numbered along the whole strip.
template <std::size_t kFragments>
TWINRANK_DEVICE float* pair_at(Strip<kFragments>& strip, int half, int pair) {
  return &strip[pair / 2][(pair % 2 * 4) + (half * 2)];
}

TWINRANK_DEVICE int column_of_pair(int pair) { return (pair * 8) + (lane_index() % 4 * 2); }

/// Where a strip lies in the output.
struct StripPlace {
  /// The strip starts `down` rows and `across` columns into the tile.
  template <typename Tile>
  TWINRANK_DEVICE StripPlace(const Tile& tile, int down, int across)
      : row(tile.row + down),
        column(tile.column + across),
        stride(tile.problem.n),
        out_start(tile.problem.out_start + (row * stride) + column),
        bias_start(tile.problem.bias_start + column),
        rows(static_cast<int>(min_index(tile.problem.m - row, kFragmentSide))),
        columns(rows > 0 ? static_cast<int>(min_index(stride - column, kMostColumns)) : 0) {}

  /// The index in the output at which this lane's upper (0) or lower (1) row starts.
  TWINRANK_DEVICE Index start_of(int half) const {
    return out_start + (row_of_half(half) * stride);
  }
  /// The number of columns that the output has in that row.
  TWINRANK_DEVICE int columns_of(int half) const { return row_of_half(half) < rows ? columns : 0; }

  /// No strip is wider than this.
  static constexpr int kMostColumns = 256;

  Index row, column, stride, out_start, bias_start;
  /// How much of the strip is within the output. Either may be negative.
  int rows, columns;
};

/// Calls `body(sum, half, value_of(column in the strip))` for each of the lane's sums. A column's
/// value is fetched by one lane, and only if the output has that column.
template <std::size_t kFragments, typename ValueOf, typename Body>
TWINRANK_DEVICE void for_each_with_column_value(Strip<kFragments>& strip, const StripPlace& place,
                                                const ValueOf& value_of, const Body& body) {
  std::array<float, kFragments / 2> fetched{};
  unrolled_for<kFragments / 2>([&](int span) {
    const int column = (span * kSpanColumns) + lane_index();
    if (column < place.columns) fetched[span] = value_of(column);
  });
  unrolled_for<kFragments * 4>([&](int i) {
    const int pair = i / 2;
    const float value = __shfl_sync(kAllLanes, fetched[pair / kSpanPairs],
                                    column_of_pair(pair % kSpanPairs) + (i % 2));
    unrolled_for<2>([&](int half) { body(pair_at(strip, half, pair)[i % 2], half, value); });
  });
}

/// Loads the float32 C of A B + C straight into the registers, so all loads are in flight at once.
template <std::size_t kFragments>
TWINRANK_DEVICE void load_strip(Strip<kFragments>& strip, const StripPlace& place, TypedPointer c) {
  unrolled_for<2>([&](int half) {
    const float* from =
        static_cast<const float*>(c.data) + place.start_of(half) + column_of_pair(0);
    const int count = place.columns_of(half) - column_of_pair(0);
    unrolled_for<kFragments * 4>([&](int i) {
      const int offset = (i / 2 * 8) + (i % 2);
      if (offset < count) pair_at(strip, half, i / 2)[i % 2] = from[offset];
    });
  });
}

/// Transposes the 4 x 4 words of the four lanes that share a row: lane q ends with the word q of
/// each of them. Each round swaps the off-diagonal halves between lanes `distance` apart.
TWINRANK_DEVICE void transpose_in_quad(std::array<std::uint32_t, kSpanPairs>& words) {
  unrolled_for<2>([&](int round) {
    const int distance = 1 << round;
    const bool is_upper = (lane_index() & distance) != 0;
    unrolled_for<kSpanPairs>([&](int i) {
      if ((i & distance) != 0) return;
      const std::uint32_t low = words[i];
      const std::uint32_t high = words[i + distance];
      const std::uint32_t received = __shfl_xor_sync(kAllLanes, is_upper ? low : high, distance);
      words[i] = is_upper ? received : low;
      words[i + distance] = is_upper ? high : received;
    });
  });
}

/// Whether every row of the strip starts on a multiple of `bytes`.
template <typename Element>
TWINRANK_DEVICE bool has_aligned_rows(const Element* out, const StripPlace& place, int bytes) {
  return ((reinterpret_cast<std::uintptr_t>(out + place.out_start) | (place.stride * sizeof *out)) &
          (bytes - 1)) == 0;
}

// The compiler splits some vector stores into words, but cannot split these.

TWINRANK_DEVICE void store_vector(void* to, float2 values) {
  asm volatile("st.global.v2.f32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)),
               "f"(values.x), "f"(values.y)
               : "memory");
}

TWINRANK_DEVICE void store_vector(void* to, const std::array<std::uint32_t, 4>& words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// Stores 8 bytes from each lane, so the lanes of a row fill a 32-byte sector.
template <std::size_t kFragments>
TWINRANK_DEVICE void store_floats(Strip<kFragments>& strip, const StripPlace& place, float* out) {
  const auto for_each_pair = [&](const auto& store_pair) {
    unrolled_for<2>([&](int half) {
      float* to = out + place.start_of(half) + column_of_pair(0);
      const int count = place.columns_of(half) - column_of_pair(0);
      unrolled_for<kFragments * 2>([&](int pair) {
        const float* sums = pair_at(strip, half, pair);
        store_pair(to + (Index{pair} * 8), count - (pair * 8),
                   float2{portable::canonical(sums[0]), portable::canonical(sums[1])});
      });
    });
  };
  if (has_aligned_rows(out, place, sizeof(float2))) {
    for_each_pair([](float* to, int count, float2 sums) {
      if (count > 0) store_vector(to, sums);
    });
  } else {
    for_each_pair([](float* to, int count, float2 sums) {
      if (count > 0) to[0] = sums.x;
      if (count > 1) to[1] = sums.y;
    });
  }
}

/// Gathers 8 adjacent results in each lane, and stores them as 16 bytes if the rows are aligned.
/// The conversions give the canonical NaN.
template <std::size_t kFragments>
TWINRANK_DEVICE void store_halves(Strip<kFragments>& strip, const StripPlace& place,
                                  TypedPointer out) {
  using Words = std::array<std::uint32_t, kSpanPairs>;
  // Indexed by the span, and then by the lane's row.
  std::array<Words, kFragments> chunks{};
  visit_16_bit_float(out.dtype, [&](auto format) {
    unrolled_for<kFragments * kSpanPairs>([&](int n) {
      const int chunk = n / kSpanPairs;
      const float* sums = pair_at(strip, chunk % 2, (chunk / 2 * kSpanPairs) + (n % kSpanPairs));
      chunks[chunk][n % kSpanPairs] = round_pair(format, sums[0], sums[1]);
    });
  });
  unrolled_for<kFragments>([&](int chunk) { transpose_in_quad(chunks[chunk]); });
  auto* halves = static_cast<std::uint16_t*>(out.data);
  const auto for_each_chunk = [&](const auto& store_chunk) {
    const int first = lane_index() % 4 * 8;
    unrolled_for<kFragments>([&](int chunk) {
      const int column = chunk / 2 * kSpanColumns;
      store_chunk(halves + place.start_of(chunk % 2) + first + column,
                  place.columns_of(chunk % 2) - first - column, chunks[chunk]);
    });
  };
  if (has_aligned_rows(halves, place, sizeof(uint4))) {
    for_each_chunk([](std::uint16_t* to, int count, const Words& words) {
      if (count > 0) store_vector(to, words);
    });
  } else {
    for_each_chunk([](std::uint16_t* to, int count, const Words& words) {
      unrolled_for<8>([&](int i) {
        if (i < count) to[i] = static_cast<std::uint16_t>(words[i / 2] >> (16 * (i % 2)));
      });
    });
  }
}

/// Adds the optional bias last, in float32, and rounds once to the output's type.
template <std::size_t kFragments>
TWINRANK_DEVICE void store_strip(Strip<kFragments>& strip, const StripPlace& place,
                                 TypedPointer bias, TypedPointer out) {
  if (place.columns <= 0) return;
  if (bias.data != nullptr) {
    for_each_with_column_value(
        strip, place, [&](int column) { return load(bias, place.bias_start + column); },
        [](float& sum, int, float value) { sum += value; });
  }
  visit_float_storage(
      out.dtype, [&](Float32) { store_floats(strip, place, static_cast<float*>(out.data)); },
      [&](Any16BitFloat) { store_halves(strip, place, out); });
}

/// `load_strip` reads only float32, so an accumulator of any other type is first converted,
/// exactly.
inline GemmOperands with_float32_accumulator(LaunchContext& context, GemmOperands op,
                                             const std::vector<GemmProblem>& problems) {
  if (op.accumulator.data == nullptr || op.accumulator.dtype == DType::float32) return op;
  Index elements = 0;
  for (const GemmProblem& problem : problems)
    elements = max_index(elements, problem.out_start + (problem.m * problem.n));
  const TypedPointer widened{context.scratch<float>(elements)};
  convert(context, elements, op.accumulator, widened);
  op.accumulator = widened;
  return op;
}

}  // namespace twinrank::cuda::kernels
