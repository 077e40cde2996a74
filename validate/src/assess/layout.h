#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "twinrank/core/parameters.h"

namespace twinrank::validate {

/// How an output is spread over the world.
struct Layout {
  int group_size = 1;
  int copies = 1;
  /// The axis that counts tokens, if there is one.
  std::optional<int> token_axis;
  /// How many tokens lie between the places where one rank's work meets another's.
  std::int64_t piece_tokens = 0;

  /// Its index along the token axis, or else the element's own.
  std::int64_t position_of(const Shape& shape, std::int64_t element) const;
  std::int64_t positions_in(const Shape& shape) const;
};

/// For an algorithm in the catalogue, with its parameters resolved, and one rank's shape.
Layout layout_of(std::string_view algorithm, const Parameters& parameters, int world_size,
                 std::string_view output, const Shape& shape);

}  // namespace twinrank::validate
