#include <algorithm>
#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {

using internal::Random;

Choices::Choices(int world_size, std::uint64_t seed, Named<std::int64_t> decided)
    : world_size_(world_size), seed_(seed), decided_(std::move(decided)) {}

std::int64_t Choices::below(std::string_view name, std::int64_t count) {
  if (count < 1) {
    throw Fault(fmt::format("choice '{}' has {} values; give it at least one", name, count));
  }
  const auto decided = decided_.find(name);
  const std::int64_t place = decided == decided_.end() ? Random(seed_, name, -1).below(count)
                                                       : std::min(decided->second, count - 1);
  made_.insert_or_assign(std::string(name), place);
  return place;
}

DType Choices::float_type() {
  return pick("dtype", {DType::float32, DType::float32, DType::bfloat16, DType::float16});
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
