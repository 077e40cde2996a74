// Conversions of tiles between a tensor's storage format and float32, in which kernels compute.
// To "widen" is to convert to float32, which is exact. To "narrow" is to round to the storage
// format.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_CONVERT_INL_H
#undef TWINRANK_SIMD_CONVERT_INL_H
#else
#define TWINRANK_SIMD_CONVERT_INL_H
#endif

#include "cpu/simd/math-inl.h"
#include "twinrank/core/internal/number_format.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

// A codec loads and stores one number format, as float32 vectors of any width. The codecs repeat
// the integer steps of internal/arithmetic.h, because Highway's own conversions round differently
// from one target to another.

struct Float32Codec {
  using Element = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const float* from) {
    return hn::LoadU(d, from);
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> x, float* to) {
    const auto nan = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), portable::kNanBits));
    hn::StoreU(hn::IfThenElse(hn::Eq(x, x), x, nan), d, to);
  }
};

/// Loads 16-bit words, zero-extended to 32-bit lanes.
template <class D>
HWY_INLINE auto load_halves(D /*floats*/, const std::uint16_t* from) {
  return hn::PromoteTo(hn::RebindToUnsigned<D>(), hn::LoadU(hn::Rebind<std::uint16_t, D>(), from));
}

/// Stores the low 16 bits of each lane of `bits`, or the canonical NaN where `x` is a NaN.
template <class D, class Bits>
HWY_INLINE void store_halves(D /*floats*/, hn::Vec<D> x, Bits bits, std::uint16_t* to) {
  const hn::RebindToSigned<D> ints;
  const hn::Rebind<std::uint16_t, D> halves;
  const auto chosen = hn::IfThenElse(hn::RebindMask(ints, hn::Eq(x, x)), hn::BitCast(ints, bits),
                                     hn::Set(ints, portable::kNanBits16));
  hn::StoreU(hn::DemoteTo(halves, chosen), halves, to);
}

/// Drops the low `kDropped` bits, rounding to nearest with ties to even.
template <int kDropped, class Bits>
HWY_INLINE Bits shift_rounding(Bits bits) {
  const hn::DFromV<Bits> d;
  const Bits odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(d, 1));
  return hn::ShiftRight<kDropped>(
      hn::Add(hn::Add(bits, hn::Set(d, (1U << (kDropped - 1)) - 1)), odd));
}

struct BFloat16Codec {
  using Element = std::uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Element* from) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_halves(d, from)));
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> x, Element* to) {
    store_halves(d, x, shift_rounding<16>(hn::BitCast(hn::RebindToUnsigned<D>(), x)), to);
  }
};

struct Float16Codec {
  using Element = std::uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Element* from) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // These targets convert in one instruction, and widening is exact on every target.
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, hn::BitCast(halves, hn::LoadU(hn::Rebind<Element, D>(), from)));
#else
    const hn::RebindToUnsigned<D> bits;
    const auto halves = load_halves(d, from);
    // Magnitudes below 0x0400 are subnormal, and count multiples of 2^-24. Those from 0x7c00 are
    // infinities and NaNs. float32 has 13 more mantissa bits than float16.
    const auto magnitude = hn::And(halves, hn::Set(bits, 0x7fff));
    const auto count = hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), magnitude));
    const auto moved = hn::ShiftLeft<13>(magnitude);
    const auto special = hn::BitCast(d, hn::Or(moved, hn::Set(bits, portable::kInfinityBits)));
    const auto normal = hn::BitCast(d, hn::Add(moved, hn::Set(bits, portable::kFloat16Rebias)));
    const auto finite = hn::IfThenElse(hn::Lt(count, hn::Set(d, 0x0400)),
                                       hn::Mul(count, hn::Set(d, 0x1p-24F)), normal);
    const auto sign = hn::BitCast(d, hn::ShiftLeft<16>(hn::Xor(halves, magnitude)));
    return hn::Or(sign, hn::IfThenElse(hn::Lt(count, hn::Set(d, 0x7c00)), finite, special));
#endif
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> x, Element* to) {
    const hn::RebindToUnsigned<D> bits;
    const auto sign = hn::And(hn::BitCast(bits, x), hn::Set(bits, portable::kSignBit));
    // 2^16 already rounds to infinity, so larger magnitudes can be clamped to 2^16.
    const auto magnitude = hn::Min(hn::AndNot(hn::BitCast(d, sign), x), hn::Set(d, 0x1p16F));
    // At 0.5, one float32 ulp is 2^-24, the spacing of float16's subnormals. So adding 0.5 rounds
    // the magnitude to that spacing, and leaves the float16's bits in the low mantissa.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal =
        hn::Sub(hn::BitCast(bits, hn::Add(magnitude, half)), hn::BitCast(bits, half));
    const auto normal = shift_rounding<13>(
        hn::Sub(hn::BitCast(bits, magnitude), hn::Set(bits, portable::kFloat16Rebias)));
    const auto is_subnormal = hn::RebindMask(bits, hn::Lt(magnitude, hn::Set(d, 0x1p-14F)));
    store_halves(d, x,
                 hn::Or(hn::ShiftRight<16>(sign), hn::IfThenElse(is_subnormal, subnormal, normal)),
                 to);
  }
};

/// `Codes` is an internal::Float8Codes.
template <class Codes>
struct Float8Codec {
  using Element = std::uint8_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Element* from) {
    const hn::RebindToSigned<D> ints;
    const auto codes = hn::PromoteTo(ints, hn::LoadU(hn::Rebind<Element, D>(), from));
    const auto magnitude = hn::And(codes, hn::Set(ints, 0x7f));
    const auto count = hn::ConvertTo(d, magnitude);
    const auto normal = hn::BitCast(
        d, hn::Add(hn::ShiftLeft<Codes::kDroppedBits>(magnitude), hn::Set(ints, Codes::kRebias)));
    const auto finite = hn::IfThenElse(hn::Lt(count, hn::Set(d, 1 << Codes::kMantissaBits)),
                                       hn::Mul(count, hn::Set(d, Codes::kSubnormalStep)), normal);
    const auto special = hn::IfThenElse(hn::Eq(count, hn::Set(d, Codes::kOverflow)),
                                        hn::Set(d, portable::infinity()),
                                        hn::BitCast(d, hn::Set(ints, portable::kNanBits)));
    const auto sign = hn::BitCast(d, hn::ShiftLeft<24>(hn::Xor(codes, magnitude)));
    return hn::Or(sign,
                  hn::IfThenElse(hn::Gt(count, hn::Set(d, Codes::kLargest)), special, finite));
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> x, Element* to) {
    const hn::RebindToSigned<D> ints;
    const auto magnitude = hn::Abs(x);
    const auto shift = hn::Set(d, Codes::kSubnormalShift);
    const auto subnormal =
        hn::Sub(hn::BitCast(ints, hn::Add(magnitude, shift)), hn::BitCast(ints, shift));
    const auto normal = shift_rounding<Codes::kDroppedBits>(
        hn::Sub(hn::BitCast(ints, magnitude), hn::Set(ints, Codes::kRebias)));
    const auto is_subnormal =
        hn::RebindMask(ints, hn::Lt(magnitude, hn::Set(d, Codes::kLeastNormal)));
    const auto code =
        hn::Min(hn::IfThenElse(is_subnormal, subnormal, normal), hn::Set(ints, Codes::kOverflow));
    const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(ints, x)), hn::Set(ints, 0x80));
    const auto chosen = hn::IfThenElse(hn::RebindMask(ints, hn::Eq(x, x)), hn::Or(sign, code),
                                       hn::Set(ints, Codes::kNan));
    const hn::Rebind<Element, D> bytes;
    hn::StoreU(hn::DemoteTo(bytes, chosen), bytes, to);
  }
};

/// Calls `body` with the codec of a type that kernels compute with: float32, bfloat16 or float16. A
/// new such type without a codec does not compile.
template <class Body>
HWY_INLINE void with_codec(DType dtype, const Body& body) {
  internal::visit_float(
      dtype, [&](internal::Float32) { body(Float32Codec{}); },
      [&](internal::BFloat16) { body(BFloat16Codec{}); },
      [&](internal::Float16) { body(Float16Codec{}); });
}

/// The same, and also for the FP8 formats.
template <class Body>
HWY_INLINE void with_any_codec(DType dtype, const Body& body) {
  if (is_float8(dtype)) {
    internal::visit_float8(dtype, [&]<class Codes>(Codes) { body(Float8Codec<Codes>{}); });
  } else {
    with_codec(dtype, body);
  }
}

/// A vector of one lane, for the elements that are left over at the end of a row.
using OneLane = hn::CappedTag<float, 1>;

template <class Format>
HWY_INLINE typename Format::Element* row_of(StoredTile tile, std::int64_t row) {
  return reinterpret_cast<typename Format::Element*>(tile.data) + (row * tile.stride);
}

template <class Format>
void widen_as(StoredTile from, FloatTile to, Extent extent) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const auto* source = row_of<Format>(from, row);
    float* target = to.row(row);
    std::int64_t i = 0;
    for (; i + kLanes <= extent.columns; i += kLanes) {
      store(Format::load(Tag(), source + i), target + i);
    }
    for (; i < extent.columns; ++i) target[i] = hn::GetLane(Format::load(OneLane(), source + i));
  }
}

template <class Format>
void narrow_as(FloatTile from, StoredTile to, Extent extent) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const float* source = from.row(row);
    auto* target = row_of<Format>(to, row);
    std::int64_t i = 0;
    for (; i + kLanes <= extent.columns; i += kLanes) {
      Format::store(Tag(), load(source + i), target + i);
    }
    for (; i < extent.columns; ++i) {
      Format::store(OneLane(), hn::Set(OneLane(), source[i]), target + i);
    }
  }
}

/// Transposes element by element, for the edges that do not fill a square.
template <class Format>
HWY_INLINE void transpose_singly(StoredTile from, FloatTile to, Extent extent) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      to.row(column)[row] =
          hn::GetLane(Format::load(OneLane(), row_of<Format>(from, row) + column));
    }
  }
}

/// Tiles are transposed in squares of this side, since every vector target has four lanes or more.
constexpr std::int64_t kSquare = 4;

template <class Format>
HWY_INLINE void transpose_square(const typename Format::Element* from, std::int64_t stride,
                                 FloatTile to) {
#if HWY_TARGET == HWY_SCALAR
  for (int row = 0; row < kSquare; ++row) {
    for (int column = 0; column < kSquare; ++column) {
      to.row(column)[row] = hn::GetLane(Format::load(OneLane(), from + (row * stride) + column));
    }
  }
#else
  const hn::FixedTag<float, kSquare> d;
  const auto row0 = Format::load(d, from);
  const auto row1 = Format::load(d, from + stride);
  const auto row2 = Format::load(d, from + (2 * stride));
  const auto row3 = Format::load(d, from + (3 * stride));
  const auto left_even = hn::InterleaveLower(d, row0, row2);
  const auto left_odd = hn::InterleaveLower(d, row1, row3);
  const auto right_even = hn::InterleaveUpper(d, row0, row2);
  const auto right_odd = hn::InterleaveUpper(d, row1, row3);
  hn::StoreU(hn::InterleaveLower(d, left_even, left_odd), d, to.row(0));
  hn::StoreU(hn::InterleaveUpper(d, left_even, left_odd), d, to.row(1));
  hn::StoreU(hn::InterleaveLower(d, right_even, right_odd), d, to.row(2));
  hn::StoreU(hn::InterleaveUpper(d, right_even, right_odd), d, to.row(3));
#endif
}

template <class Format>
void widen_transposed_as(StoredTile from, FloatTile to, Extent extent) {
  const std::int64_t rows = extent.rows / kSquare * kSquare;
  const std::int64_t columns = extent.columns / kSquare * kSquare;
  // A band of 16 source rows fills one whole 64-byte cache line in each row of the result.
  for (std::int64_t band = 0; band < rows; band += kMaxLanes) {
    for (std::int64_t column = 0; column < columns; column += kSquare) {
      for (std::int64_t row = band; row < HWY_MIN(band + kMaxLanes, rows); row += kSquare) {
        transpose_square<Format>(row_of<Format>(from, row) + column, from.stride,
                                 {to.row(column) + row, to.stride});
      }
    }
  }
  transpose_singly<Format>(from.from(0, columns), to.from(columns),
                           {rows, extent.columns - columns});
  transpose_singly<Format>(from.from(rows), to.from(0, rows), {extent.rows - rows, extent.columns});
}

inline void widen(StoredTile from, FloatTile to, Extent extent) {
  with_any_codec(from.dtype, [&]<class Format>(Format) { widen_as<Format>(from, to, extent); });
}

inline void widen_transposed(StoredTile from, FloatTile to, Extent extent) {
  with_any_codec(from.dtype,
                 [&]<class Format>(Format) { widen_transposed_as<Format>(from, to, extent); });
}

inline void narrow(FloatTile from, StoredTile to, Extent extent) {
  with_any_codec(to.dtype, [&]<class Format>(Format) { narrow_as<Format>(from, to, extent); });
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
