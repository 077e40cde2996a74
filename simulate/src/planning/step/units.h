#pragma once

// A model as a row of units, which are the embedding, its layers and the head, and their sizes.

#include <array>
#include <span>
#include <vector>

#include "planning/step/layout.h"
#include "twinrank/core/model.h"

namespace twinrank::simulate {

enum class Unit : std::uint8_t { embedding, dense_layer, expert_layer, head };

constexpr std::array kUnits = {Unit::embedding, Unit::dense_layer, Unit::expert_layer, Unit::head};

template <typename T>
struct ByUnit {
  T& operator[](Unit unit) { return values[static_cast<std::size_t>(unit)]; }
  const T& operator[](Unit unit) const { return values[static_cast<std::size_t>(unit)]; }
  auto operator<=>(const ByUnit&) const = default;

  std::array<T, kUnits.size()> values{};
};

/// How many of each a stretch of the model has.
using UnitCounts = ByUnit<int>;

/// The sum of `amount(unit)` over a chunk's units.
template <typename Amount>
double total_over(const UnitCounts& chunk, const Amount& amount) {
  double total = 0;
  for (const Unit unit : kUnits) {
    if (chunk[unit] > 0) total += chunk[unit] * amount(unit);
  }
  return total;
}

/// Near equal. The first chunk also has the embedding and the last the head, so where the layers do
/// not divide, those two get the fewest.
std::vector<std::int64_t> even_layers(std::int64_t layers, int chunks);
std::vector<UnitCounts> chunks_of(const Model& model, std::span<const std::int64_t> layers);

/// One rank's share of the model's widths.
struct Widths {
  Widths(const Model& model, int tp);

  std::int64_t heads;
  /// Where tp exceeds them, ranks hold copies.
  std::int64_t kv_heads;
  std::int64_t qkv;
  std::int64_t intermediate;
  std::int64_t shared_intermediate;
  std::int64_t vocabulary;
};

/// Those that one rank computes with.
struct ParameterCounts {
  auto operator<=>(const ParameterCounts&) const = default;

  std::int64_t dense = 0;
  std::int64_t experts = 0;
};

ParameterCounts parameters_of(const Model& model, Unit unit, const Layout& layout);

/// Of one token's forward pass, over all ranks.
struct TokenFlops {
  double products = 0;
  /// Of the pairs that the causal mask leaves.
  double attention = 0;
};

TokenFlops flops_of(const Model& model, Unit unit, std::int64_t sequence_tokens);

}  // namespace twinrank::simulate
