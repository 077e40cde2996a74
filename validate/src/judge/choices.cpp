// The seeded random decisions from which a sweep's generators build test problems. "Shrinking"
// simplifies a failing problem by fixing one choice at a time to an earlier, simpler value.

#include <algorithm>
#include <array>
#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {
namespace {

using internal::Random;

/// The owner of a choice's random stream. The streams of tensor values are owned by ranks.
constexpr std::int64_t kNoRank = -1;

/// The values of `Choices::float_type`. Any change to this list changes every seeded case.
constexpr std::array kSweptFloatTypes = {DType::float32, DType::float32, DType::bfloat16,
                                         DType::float16};

// Every type that kernels compute with (a "working float") must be in the list above.
static_assert(std::ranges::all_of(internal::kNumberFormats,
                                  [](const internal::NumberFormat& format) {
                                    return !is_working_float(format.dtype) ||
                                           std::ranges::count(kSweptFloatTypes, format.dtype) > 0;
                                  }),
              "decide whether sweeps should generate the new floating type");

}  // namespace

Choices::Choices(int world_size, std::uint64_t seed, Named<std::int64_t> decided)
    : world_size_(world_size), seed_(seed), decided_(std::move(decided)) {}

std::int64_t Choices::below(std::string_view name, std::int64_t count) {
  if (count < 1) {
    throw Fault(fmt::format("choice '{}' has {} values; give it at least one", name, count));
  }
  // Each name has its own random stream, so shrinking one choice leaves the others as they were.
  // A decided index is clamped, because shrinking another choice may have shortened this list.
  const auto decided = decided_.find(name);
  const std::int64_t index = decided == decided_.end() ? Random(seed_, name, kNoRank).below(count)
                                                       : std::min(decided->second, count - 1);
  made_.insert_or_assign(std::string(name), index);
  return index;
}

DType Choices::float_type() {
  return kSweptFloatTypes[below("dtype", std::ssize(kSweptFloatTypes))];
}

Array Choices::values(std::string_view name, int rank, const TensorType& type,
                      double spread) const {
  Random random(seed_, name, rank);
  if (!is_integer(type.dtype)) return random.array(type, static_cast<float>(spread));
  std::vector<std::int64_t> integers(type.shape.elements());
  for (std::int64_t& integer : integers) {
    integer = random.below(static_cast<std::int64_t>(spread) + 1);
  }
  return Array::from_integers(type, integers);
}

}  // namespace twinrank::validate
