#pragma once

// The tiled product that the GEMM and attention share. A block's 256 threads form a 16 x 16 grid,
// and each keeps a patch of the result in registers. Operands pass through shared memory in slabs
// of 16 terms. Two buffers take turns, so that the next slab loads while this one is multiplied.

#include <array>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

constexpr int kGridSide = 16;
constexpr int kSlabTerms = 16;
/// A thread owns 4 neighbours in every 64 rows or columns, which it reads as one float4.
constexpr int kQuad = 4;
constexpr int kBand = kGridSide * kQuad;

static_assert(kGridSide * kGridSide == kBlockThreads && portable::kChainTerms % kSlabTerms == 0);

TWINRANK_DEVICE int thread_row() { return static_cast<int>(threadIdx.x / kGridSide); }
TWINRANK_DEVICE int thread_column() { return static_cast<int>(threadIdx.x % kGridSide); }

/// Where in the tile this thread's row or column `i` lies.
TWINRANK_DEVICE int tile_row(int i) {
  return (i / kQuad * kBand) + (thread_row() * kQuad) + (i % kQuad);
}
TWINRANK_DEVICE int tile_column(int j) {
  return (j / kQuad * kBand) + (thread_column() * kQuad) + (j % kQuad);
}

/// One thread's part of a tile of that many rows and columns.
template <int kTileRows, int kTileColumns>
struct Patch {
  static constexpr int kRows = kTileRows / kGridSide;
  static constexpr int kColumns = kTileColumns / kGridSide;

  /// Calls `body(i, j, value)`.
  template <typename Body>
  TWINRANK_DEVICE void each(const Body& body) {
    repeat<kRows>([&](int i) { repeat<kColumns>([&](int j) { body(i, j, values[i][j]); }); });
  }

  std::array<std::array<float, kColumns>, kRows> values{};
};

/// One term's factors, for all of a tile's rows or columns. The padding staggers the banks.
template <int kExtent>
struct alignas(sizeof(float4)) Line {
  TWINRANK_DEVICE float4& quad(int first) { return reinterpret_cast<float4&>(values[first]); }
  TWINRANK_DEVICE float4 quad(int first) const {
    return reinterpret_cast<const float4&>(values[first]);
  }

  std::array<float, kExtent + kQuad> values;
};

template <int kExtent>
using Slab = std::array<Line<kExtent>, kSlabTerms>;

template <int kTileRows, int kTileColumns>
struct SlabBuffers {
  std::array<Slab<kTileRows>, 2> left;
  std::array<Slab<kTileColumns>, 2> right;
};

/// An operand's part in one tile: up to `extent` rows or columns, of `terms` factors each.
struct Panel {
  Typed first;
  /// Between neighbours along whichever axis is not contiguous.
  Index stride;
  Index extent;
  Index terms;
};

/// Past a panel's end, the left factor is +0 and the right is -0. Adding their product, -0, leaves
/// every sum as it is, whereas +0 would change a sum of -0.
enum class Side : std::uint8_t { left, right };

/// Takes a panel to shared memory, a slab at a time, by way of registers.
template <int kExtent, Contiguous kContiguous, Side kSide>
class SlabLoader {
 public:
  TWINRANK_DEVICE explicit SlabLoader(const Panel& panel)
      : panel_(panel),
        extent_(static_cast<int>(least(panel.extent, kExtent))),
        aligned_(panel.stride % kQuad == 0 &&
                 reinterpret_cast<std::uintptr_t>(panel.first.data) % vector_bytes() == 0) {}

  /// Starts the loads. Their bits are not looked at until `commit`, so nothing waits for them.
  TWINRANK_DEVICE void fetch(Index first_term) {
    const auto terms = static_cast<int>(least(panel_.terms - first_term, kSlabTerms));
    repeat<kQuads>([&](int quad) {
      const auto [term, place] = position_of(quad);
      if constexpr (kContiguous == Contiguous::terms) {
        bits_[quad] = load_bits((place * panel_.stride) + first_term + term,
                                place < extent_ ? terms - term : 0);
      } else {
        bits_[quad] = load_bits(((first_term + term) * panel_.stride) + place,
                                term < terms ? extent_ - place : 0);
      }
    });
  }

  /// `lines` may be longer than the panel's.
  template <typename Lines>
  TWINRANK_DEVICE void commit(Lines& lines) const {
    repeat<kQuads>([&](int quad) {
      const auto [term, place] = position_of(quad);
      const float4 values = widened(bits_[quad]);
      if constexpr (kContiguous == Contiguous::terms) {
        lines[term].values[place] = values.x;
        lines[term + 1].values[place] = values.y;
        lines[term + 2].values[place] = values.z;
        lines[term + 3].values[place] = values.w;
      } else {
        lines[term].quad(place) = values;
      }
    });
  }

 private:
  static constexpr int kQuads = kExtent * kSlabTerms / kQuad / kBlockThreads;
  static constexpr std::uint32_t kPadBits = kSide == Side::right ? portable::kSignBit : 0;

  struct Position {
    int term, place;
  };

  TWINRANK_DEVICE static Position position_of(int quad) {
    const unsigned element = ((quad * kBlockThreads) + threadIdx.x) * kQuad;
    if constexpr (kContiguous == Contiguous::terms) {
      return {static_cast<int>(element % kSlabTerms), static_cast<int>(element / kSlabTerms)};
    } else {
      return {static_cast<int>(element / kExtent), static_cast<int>(element % kExtent)};
    }
  }

  TWINRANK_DEVICE std::size_t vector_bytes() const {
    return visit_float_storage(
        panel_.first.dtype, [](Float32) { return sizeof(uint4); },
        [](Any16BitFloat) { return sizeof(uint2); });
  }

  /// Four neighbours as they are stored, of which only the first `present` exist.
  TWINRANK_DEVICE uint4 load_bits(Index offset, int present) const {
    const bool at_once = aligned_ && present >= kQuad;
    return visit_float_storage(
        panel_.first.dtype, [&](Float32) { return load_words(offset, present, at_once); },
        [&](Any16BitFloat) { return load_halves(offset, present, at_once); });
  }

  TWINRANK_DEVICE uint4 load_words(Index offset, int present, bool at_once) const {
    const std::uint32_t* words = static_cast<const std::uint32_t*>(panel_.first.data) + offset;
    if (at_once) return __ldg(reinterpret_cast<const uint4*>(words));
    const auto word = [&](int i) { return i < present ? __ldg(words + i) : kPadBits; };
    return {word(0), word(1), word(2), word(3)};
  }

  TWINRANK_DEVICE uint4 load_halves(Index offset, int present, bool at_once) const {
    const std::uint16_t* halves = static_cast<const std::uint16_t*>(panel_.first.data) + offset;
    if (at_once) {
      const uint2 pairs = __ldg(reinterpret_cast<const uint2*>(halves));
      return {pairs.x, pairs.y, 0, 0};
    }
    const auto half = [&](int i) { return i < present ? __ldg(halves + i) : kPadBits >> 16; };
    return {half(0) | (half(1) << 16), half(2) | (half(3) << 16), 0, 0};
  }

  TWINRANK_DEVICE float4 widened(uint4 bits) const {
    using portable::from_bits;
    const auto low = [&](std::uint32_t pair) {
      return widen(static_cast<std::uint16_t>(pair), panel_.first.dtype);
    };
    return visit_float_storage(
        panel_.first.dtype,
        [&](Float32) -> float4 {
          return {from_bits(bits.x), from_bits(bits.y), from_bits(bits.z), from_bits(bits.w)};
        },
        [&](Any16BitFloat) -> float4 {
          return {low(bits.x), low(bits.x >> 16), low(bits.y), low(bits.y >> 16)};
        });
  }

  Panel panel_;
  int extent_;
  bool aligned_;
  std::array<uint4, kQuads> bits_{};
};

/// The `kCount` factors that one thread needs of a line, given its place along the thread grid.
template <int kCount, int kExtent>
TWINRANK_DEVICE std::array<float, kCount> factors_of(const Line<kExtent>& line, int thread) {
  std::array<float, kCount> factors{};
  repeat<kCount / kQuad>([&](int band) {
    const float4 quad = line.quad((band * kBand) + (thread * kQuad));
    const int first = band * kQuad;
    factors[first] = quad.x;
    factors[first + 1] = quad.y;
    factors[first + 2] = quad.z;
    factors[first + 3] = quad.w;
  });
  return factors;
}

/// Continues each chain through a slab, with the terms for which `takes(i, term)` holds.
template <typename Chains, typename Left, typename Right, typename Takes>
TWINRANK_DEVICE void multiply_slab(Chains& chains, const Left* left, const Right& right,
                                   const Takes& takes) {
  // The GEMM gains from the longest stretch of straight code. Attention has no registers to spare.
  constexpr int kUnrolled = Chains::kRows > kQuad ? kSlabTerms : kQuad;
#pragma unroll kUnrolled
  for (int term = 0; term < kSlabTerms; ++term) {
    const auto a = factors_of<Chains::kRows>(left[term], thread_row());
    const auto b = factors_of<Chains::kColumns>(right[term], thread_column());
    repeat<Chains::kRows>([&](int i) {
      if (!takes(i, term)) return;
      repeat<Chains::kColumns>(
          [&](int j) { chains.values[i][j] = portable::fma(a[i], b[j], chains.values[i][j]); });
    });
  }
}

/// Adds the dot product of each of the left panel's rows and the right's columns to `totals`.
/// It starts with a barrier, so shared memory that was read before it may be written after it.
template <Contiguous kLeft, Contiguous kRight, int kTileRows, int kTileColumns>
TWINRANK_DEVICE void add_dot_products(Patch<kTileRows, kTileColumns>& totals, const Panel& a,
                                      const Panel& b,
                                      SlabBuffers<kTileRows, kTileColumns>& buffers) {
  SlabLoader<kTileRows, kLeft, Side::left> left(a);
  SlabLoader<kTileColumns, kRight, Side::right> right(b);
  left.fetch(0);
  right.fetch(0);
  __syncthreads();
  Index term = 0;
  int turn = 0;
  do {
    Patch<kTileRows, kTileColumns> chains;
    for (const Index end = least(term + portable::kChainTerms, a.terms); term < end; turn ^= 1) {
      left.commit(buffers.left[turn]);
      right.commit(buffers.right[turn]);
      __syncthreads();
      term += kSlabTerms;
      left.fetch(term);
      right.fetch(term);
      multiply_slab(chains, buffers.left[turn].data(), buffers.right[turn],
                    [](int, int) { return true; });
    }
    totals.each([&](int i, int j, float& total) { total += chains.values[i][j]; });
  } while (term < a.terms);
}

}  // namespace twinrank::cuda::kernels
