#include "twinrank/core/internal/tensor_cores.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::internal {
namespace {

constexpr int kLeastFloat32Exponent = -126;

/// A subnormal number has its type's least one.
int stored_exponent(float x, int least) {
  return std::max(static_cast<int>((portable::to_bits(x) >> 23) & 0xff) - 127, least);
}

double two_to_the(int power) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(power + 1023) << 52);
}

float toward_zero(double x) {
  if (std::abs(x) >= 0x1p128) return x > 0 ? portable::infinity() : -portable::infinity();
  const auto nearest = static_cast<float>(x);
  const bool overshoots = std::abs(nearest) > std::abs(x);
  // Adding 0 turns -0 into +0.
  return portable::from_bits(portable::to_bits(nearest) - (overshoots ? 1 : 0)) + 0.0F;
}

}  // namespace

std::optional<TensorCores> TensorCores::of(Arithmetic arithmetic, DType a, DType b) {
  if (arithmetic == Arithmetic::portable || a != b || element_bytes(a) != 2) return std::nullopt;
  return arithmetic == Arithmetic::ampere ? TensorCores{a, 8, 24, -132}
                                          : TensorCores{a, 16, 25, -133};
}

// A double holds every product exactly, and every sum of truncated terms.
float TensorCores::add_block(std::span<const float> a, std::span<const float> b, float c) const {
  const int least = least_operand_exponent();
  int largest = c == 0 ? least_block_exponent : stored_exponent(c, kLeastFloat32Exponent);
  double plain_sum = c;
  for (std::size_t k = 0; k < a.size(); ++k) {
    plain_sum += double{a[k]} * b[k];
    if (a[k] == 0 || b[k] == 0) continue;
    largest = std::max(largest, stored_exponent(a[k], least) + stored_exponent(b[k], least));
  }
  if (!std::isfinite(plain_sum)) return portable::canonical(static_cast<float>(plain_sum));

  const double to_units = two_to_the(fraction_bits - largest);
  auto units = static_cast<std::int64_t>(c * to_units);
  for (std::size_t k = 0; k < a.size(); ++k) {
    units += static_cast<std::int64_t>(to_units * a[k] * b[k]);
  }
  return toward_zero(static_cast<double>(units) / to_units);
}

float TensorCores::dot(std::span<const float> a, std::span<const float> b, float c) const {
  for (std::size_t first = 0; first == 0 || first < a.size(); first += block_terms) {
    const std::size_t count = std::min<std::size_t>(block_terms, a.size() - first);
    c = add_block(a.subspan(first, count), b.subspan(first, count), c);
  }
  return c;
}

}  // namespace twinrank::internal
