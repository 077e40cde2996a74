#pragma once

// Declares where the code under test rounds intermediate results, which decides how much error the
// judge allows. See docs/validation.md.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace twinrank::validate {

/// A set of rounding places, which are the points in a computation where code may round. Two kinds
/// of rounding are always allowed and are not listed: that of each float32 operation, and the final
/// rounding to the output's type.
class Rounding {
 public:
  /// `rounding_places()` and docs/validation.md explain each place.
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

  /// The empty set.
  Rounding() = default;
  /// The places where PyTorch, FlashAttention-style kernels and NCCL ordinarily round.
  static Rounding production();
  /// Parses a comma-separated list of places, "default" and "none". Throws InputError.
  static Rounding parse(std::string_view list);

  bool has(Place place) const { return (places_ & bit_of(place)) != 0; }
  Rounding with(Place place) const;
  std::vector<std::string> names() const;

  bool operator==(const Rounding&) const = default;

 private:
  static std::uint32_t bit_of(Place place) { return 1U << static_cast<unsigned>(place); }

  std::uint32_t places_ = 0;
};

/// A place, with its name in `--rounding` and its meaning.
struct RoundingPlace {
  Rounding::Place place;
  const char* name;
  /// What code that rounds in this place does, as a clause for help text and findings.
  const char* meaning;
  /// Whether `Rounding::production()` includes this place.
  bool in_production;
};

/// Every place, in the order of `Rounding::Place`.
std::span<const RoundingPlace> rounding_places();

}  // namespace twinrank::validate
