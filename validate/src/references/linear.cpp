#include "references/dense_layer.h"

namespace twinrank::validate::references {

Answer all_gather_linear(const Parameters& /*parameters*/, Inputs inputs) {
  const TensorType& type = inputs.front().at("x").type();
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t seq = type.shape[1];
  const bool backward = inputs.front().contains("grad_y");
  Answer answer(ranks);
  std::vector<Vector> x;
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    x.push_back(inputs[rank].at("x").numbers());
    if (backward) answer[rank].emplace("grad_x", zeros(type));
  }
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    DenseLayer layer(inputs[rank], "");
    Expected y = zeros({type.dtype, {type.shape[0], ranks * seq, layer.outputs()}});
    const Vector grad_y = backward ? inputs[rank].at("grad_y").numbers() : Vector{};
    for (std::int64_t token = 0; token < type.shape[0] * ranks * seq; ++token) {
      const std::int64_t holder = token / seq % ranks;
      const std::int64_t row = (token / seq / ranks * seq) + (token % seq);
      const Vector input = row_of(x[holder], row, type.shape[2]);
      add_to_row(y.values, token, layer.forward(input));
      if (backward) {
        add_to_row(answer[holder]["grad_x"].values, row,
                   layer.backward(input, row_of(grad_y, token, layer.outputs())));
      }
    }
    answer[rank].emplace("y", y);
    if (backward) layer.add_gradients_to(answer[rank]);
  }
  return answer;
}

}  // namespace twinrank::validate::references
