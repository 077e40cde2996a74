#include "references/dense_layer.h"

namespace twinrank::validate::references {

Answer all_gather_linear(const Question& question) {
  const Inputs inputs = question.inputs;
  const Precision precision = question.precision_of("x");
  const TensorType& type = inputs.front().at("x").type();
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t seq = type.shape[1];
  const std::int64_t hidden = type.shape[2];
  const auto holder_of = [&](std::int64_t token) { return token / seq % ranks; };
  const auto start_of = [&](std::int64_t token) {
    return ((token / seq / ranks * seq) + (token % seq)) * hidden;
  };
  const Matrix x = Matrix::from(type.shape[0] * ranks * seq, hidden, [&](auto token, auto column) {
    return Noisy{inputs[holder_of(token)].at("x").number_at(start_of(token) + column)};
  });

  const bool backward = inputs.front().contains("grad_y");
  std::vector<SumOverRanks> grad_x(backward ? x.values.size() : 0);
  Answer answer(ranks);
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    DenseLayer layer(inputs[rank], "", precision);
    const Shape y{type.shape[0], ranks * seq, layer.outputs()};
    answer[rank].emplace("y", as_output({type.dtype, y}, layer.forward(x)));
    if (!backward) continue;
    const Matrix grad_y = Matrix::of(inputs[rank].at("grad_y"));
    layer.add_weight_gradients(x, grad_y, ranks);
    layer.give_gradients(answer[rank], /*noisy_tokens=*/false);
    const Matrix share =
        layer.input_gradient(grad_y).rounded(Roundoff::of(precision.narrow_type()));
    for (std::size_t i = 0; i < grad_x.size(); ++i) {
      grad_x[i].add({share.values[i], share.variances[i]}, precision);
    }
    answer[rank].emplace("grad_x", zeros(type));
  }
  for (std::int64_t i = 0; i < std::ssize(grad_x); ++i) {
    set_element(answer[holder_of(i / hidden)].at("grad_x"), start_of(i / hidden) + (i % hidden),
                grad_x[i].result(precision));
  }
  return answer;
}

}  // namespace twinrank::validate::references
