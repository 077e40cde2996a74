// Random numbers that are the same on every machine, so that a seed reproduces a run's inputs.

#include "twinrank/core/internal/random.h"

#include <numbers>
#include <vector>

namespace twinrank::internal {

// The name and the owner are mixed into the seed, with a round of the generator between any two.
Random::Random(std::uint64_t seed, std::string_view name, std::int64_t owner) : state_(seed) {
  for (const char letter : name) state_ = next() ^ static_cast<unsigned char>(letter);
  state_ = next() ^ static_cast<std::uint64_t>(owner);
  state_ = next();
}

// The constants and shifts are SplitMix64's.
std::uint64_t Random::next() {
  std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

float Random::bell() {
  // Four uniform 16-bit numbers sum to a mean of 2 x 0xffff and a variance of 4 x 2^32 / 12.
  constexpr std::int64_t kMean = std::int64_t{2} * 0xffff;
  constexpr float kInverseDeviation = std::numbers::sqrt3_v<float> / 0x10000;
  const std::uint64_t bits = next();
  const auto sum = static_cast<std::int64_t>((bits & 0xffff) + ((bits >> 16) & 0xffff) +
                                             ((bits >> 32) & 0xffff) + (bits >> 48));
  return static_cast<float>(sum - kMean) * kInverseDeviation;
}

Array Random::array(const TensorType& type, float deviation) {
  std::vector<float> values(type.shape.elements());
  for (float& value : values) value = bell() * deviation;
  return Array::from_floats(type, values);
}

}  // namespace twinrank::internal
