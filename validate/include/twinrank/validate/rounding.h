#pragma once

// Where the code under test rounds. See docs/validation.md.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::validate {

/// All code rounds its results once, and its float32 steps. This is what it does besides.
class Rounding {
 public:
  enum class Place : std::uint8_t {
    chains,
    hops,
    layers,
    router,
    probabilities,
    blocks,
    tiles,
    scores,
    merges,
    accumulators,
    tf32,
    float16,
    bfloat16
  };

  /// Nowhere else.
  Rounding() = default;
  /// What ordinary production code does.
  static Rounding production();
  /// From places' names, "default" or "none", with commas between. Throws InputError.
  static Rounding parse(std::string_view list);

  bool has(Place place) const { return (places_ & bit_of(place)) != 0; }
  Rounding with(Place place) const;
  std::vector<std::string> names() const;

  bool operator==(const Rounding&) const = default;

 private:
  static std::uint32_t bit_of(Place place) { return 1U << static_cast<unsigned>(place); }

  std::uint32_t places_ = 0;
};

struct RoundingPlace {
  Rounding::Place place;
  const char* name;
  /// What the code does, as a clause.
  const char* meaning;
  bool in_production;
};

/// In the order of the enumeration.
std::span<const RoundingPlace> rounding_places();

}  // namespace twinrank::validate
