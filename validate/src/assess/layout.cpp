#include "assess/layout.h"

#include "twinrank/core/internal/memory.h"

namespace twinrank::validate {
namespace {

struct TokenAxis {
  std::optional<std::int64_t> axis;
  /// Whether the output holds every rank's tokens.
  bool is_gathered = false;
};

TokenAxis token_axis_of(std::string_view algorithm, const Parameters& parameters,
                        std::string_view output) {
  const bool is_y = output == "y";
  if (output.ends_with("weight") || output.ends_with("bias")) return {};
  if (algorithm.find("attention") != std::string_view::npos)
    return {output == "softmax_lse" ? 2 : 1};
  if (algorithm == "causal-conv1d") return {1};
  if (algorithm == "all-gather-linear") return {1, is_y};
  if (algorithm == "moe") return {-2};
  if (algorithm == "all-to-all")
    return {parameters.integer(is_y ? "gather_dim" : "scatter_dim"), true};
  const bool is_gathered = algorithm.starts_with("gather") == is_y;
  if (algorithm.ends_with("-sequence")) return {parameters.integer("dim"), is_gathered};
  if (algorithm.ends_with("second-dim") && parameters.integer("batch_size") == 1)
    return {0, is_gathered};
  return {};
}

}  // namespace

std::int64_t Layout::position_of(const Shape& shape, std::int64_t element) const {
  if (!token_axis || !shape.has_axis(*token_axis)) return element;
  const int axis = shape.from_front(*token_axis);
  return element / shape.elements_between(axis + 1, shape.axes()) % shape[axis];
}

std::int64_t Layout::positions_in(const Shape& shape) const {
  return token_axis && shape.has_axis(*token_axis) ? shape[*token_axis] : shape.elements();
}

Layout layout_of(std::string_view algorithm, const Parameters& parameters, int world_size,
                 std::string_view output, const Shape& shape) {
  const auto copies = static_cast<int>(parameters.integer("dp"));
  Layout layout{world_size / copies, copies};
  const auto [axis, is_gathered] = token_axis_of(algorithm, parameters, output);
  if (!axis || !shape.has_axis(*axis)) return layout;
  layout.token_axis = static_cast<int>(*axis);
  // An MoE's tokens have no neighbours.
  if (algorithm == "moe") return layout;
  const bool zigzag = parameters.contains("layout") && parameters.text("layout") == "zigzag";
  const int pieces = is_gathered ? layout.group_size : 1;
  layout.piece_tokens = internal::divide_up(layout.positions_in(shape), zigzag ? 2 : pieces);
  return layout;
}

}  // namespace twinrank::validate
