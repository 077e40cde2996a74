// The size of one rounding error in each floating type, and the value at which each type overflows.

#include "judge/roundoff.h"

#include <cstdint>
#include <limits>

#include "twinrank/core/internal/number_format.h"

namespace twinrank::validate {
namespace {

using internal::BFloat16;
using internal::Float16;
using internal::Float32;
using internal::Float64;

/// Matches the tags of the integer formats, however many there are.
template <typename Format>
concept IntegerFormat = !is_float(Format::kDType);

/// The root mean square of the relative error of one rounding to nearest.
///
/// Let u = 2^-(mantissa bits + 1). A value s 2^e with s in [1, 2) gets an error that is uniform
/// within +-u 2^e, so the relative error has variance u^2 / (3 s^2). If log s is uniform, the mean
/// of 1 / s^2 is 3 / (8 ln 2), and the root mean square is u / sqrt(8 ln 2) = 0.425 u.
template <typename Format>
constexpr double rms_relative_error(Format /*format*/) {
  return 0.425 / static_cast<double>(std::uint64_t{2} << Format::kRow.mantissa_bits);
}

/// A float32 operation is allowed this many times the error of a correctly rounded result, because
/// GPU kernels use approximate exponentials, divisions and reciprocals. The factor is a margin.
constexpr double kFloat32Margin = 4;

/// Kernels may flush subnormal float32 values, those below 2^-126, to 0. The threshold here is 2^16
/// times higher, since a flushed intermediate result may be scaled up afterwards.
constexpr double kFlushThreshold = 0x1p-110;

constexpr Roundoff kFloat32Roundoff{square(kFloat32Margin * rms_relative_error(Float32{})),
                                    square(kFlushThreshold)};

}  // namespace

Roundoff Roundoff::of(DType dtype) {
  return internal::visit_dtype(
      dtype, [](Float32) { return kFloat32Roundoff; },
      // An output that is stored as float64 was still computed in float32.
      [](Float64) { return kFloat32Roundoff; },
      [](BFloat16 format) {
        return Roundoff{square(rms_relative_error(format)), square(kFlushThreshold)};
      },
      // Subnormal float16 values are w = 2^-24 apart, and a uniform error has variance w^2 / 12.
      [](Float16 format) {
        return Roundoff{square(rms_relative_error(format)), square(0x1p-24) / 12};
      },
      [](internal::Float8Format auto format) {
        return Roundoff{square(rms_relative_error(format)),
                        square(codes_of(format).kSubnormalStep) / 12};
      },
      [](IntegerFormat auto) { return Roundoff{}; });
}

double overflow_threshold(DType dtype) {
  constexpr double kLargestFloat32 = std::numeric_limits<float>::max();
  constexpr double kLargestBFloat16 = 0x1.fep127;
  constexpr double kLargestFloat16 = 65504;
  // An output that is stored as float64 was still computed in float32.
  return internal::visit_dtype(
      dtype, [](Float32) { return kLargestFloat32; }, [](Float64) { return kLargestFloat32; },
      [](BFloat16) { return kLargestBFloat16; }, [](Float16) { return kLargestFloat16; },
      [](internal::Float8Format auto format) -> double { return codes_of(format).largest(); },
      [](IntegerFormat auto) { return std::numeric_limits<double>::infinity(); });
}

}  // namespace twinrank::validate
