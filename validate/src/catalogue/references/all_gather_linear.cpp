// The float64 reference for a column-parallel linear layer with sequence parallelism. Each rank
// applies its own weight to the gathered sequence, and the gradient of x is reduce-scattered. Each
// value comes with the variance of the rounding error that correct code has.

#include "catalogue/references/float8_gemm.h"
#include "catalogue/references/linear_layer.h"
#include "twinrank/core/internal/scale_shapes.h"

namespace twinrank::validate::references {
namespace {

/// Returns `scaling`. Only a generator's invalid problems have none.
Scaling known_scaling(std::optional<Scaling> scaling) {
  if (!scaling) throw InputError("the scales' shape does not fit the operand's");
  return *scaling;
}

Scaling scaling_of_x(const Arrays& inputs) {
  return known_scaling(
      internal::activation_scaling(inputs.at("x").shape(), inputs.at("x_scale").shape()));
}

/// The dequantised tokens of all ranks, ordered as [batch, rank, seq].
Matrix gathered_float8_tokens(RankTensors inputs) {
  const Shape& shape = inputs.front().at("x").shape();
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t seq = shape[1];
  Matrix x(shape[0] * ranks * seq, shape[2]);
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    const Matrix shard =
        dequantized(inputs[rank].at("x"), inputs[rank].at("x_scale"), scaling_of_x(inputs[rank]));
    for (std::int64_t batch = 0; batch < shape[0]; ++batch) {
      x.add_to_rows(((batch * ranks) + rank) * seq, shard.slice_rows(batch * seq, seq));
    }
  }
  return x;
}

Answer all_gather_float8_linear(const Request& request) {
  const Parameters& parameters = request.parameters;
  const DType out_dtype =
      parse_dtype(parameters.contains("out_dtype") ? parameters.text("out_dtype") : "")
          .value_or(DType::bfloat16);
  const Precision precision(request.rounding, out_dtype);
  const Matrix x = gathered_float8_tokens(request.inputs);
  Answer answer;
  for (const Arrays& inputs : request.inputs) {
    const Array& weight = inputs.at("weight");
    const Array& scales = inputs.at("weight_scale");
    const Scaling scaling = known_scaling(
        internal::weight_scaling(weight.shape(), scales.shape(), scaling_of_x(inputs)));
    Matrix y = float8_gemm(x, dequantized(weight, scales, scaling), parameters.flag("fast_accum"),
                           precision);
    if (inputs.contains("bias")) {
      // The code may store the product before it adds the bias.
      y = y.map([&](Noisy product, std::int64_t /*token*/, std::int64_t output) {
        return precision.float32_then(Rounding::Place::layers)(product) +
               Noisy{inputs.at("bias").number_at(output)};
      });
    }
    const Shape& shard = inputs.at("x").shape();
    const Shape shape{shard[0], std::ssize(request.inputs) * shard[1], weight.shape()[0]};
    answer.push_back({{"y", as_output({out_dtype, shape}, std::move(y))}});
  }
  return answer;
}

}  // namespace

Answer all_gather_linear(const Request& request) {
  const RankTensors inputs = request.inputs;
  if (is_float8(inputs.front().at("x").dtype())) return all_gather_float8_linear(request);
  const Precision precision = request.precision_of("x");
  const TensorType& type = inputs.front().at("x").type();
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t seq = type.shape[1];
  const std::int64_t hidden = type.shape[2];
  // The gathered tokens are ordered as [batch, rank, seq]. These give a token's rank, and the
  // offset of the token's first element in that rank's x.
  // NOLINTBEGIN(clang-analyzer-core.DivideZero): a group has at least one rank.
  const auto rank_of = [&](std::int64_t token) { return token / seq % ranks; };
  const auto offset_of = [&](std::int64_t token) {
    const std::int64_t batch = token / seq / ranks;
    return ((batch * seq) + (token % seq)) * hidden;
  };
  // NOLINTEND(clang-analyzer-core.DivideZero)
  const Matrix x = Matrix::from(type.shape[0] * ranks * seq, hidden, [&](auto token, auto column) {
    return Noisy{inputs[rank_of(token)].at("x").number_at(offset_of(token) + column)};
  });

  const bool backward = inputs.front().contains("grad_y");
  std::vector<SumOverRanks> grad_x(backward ? x.values.size() : 0);
  Answer answer(ranks);
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    LinearLayer layer(inputs[rank], /*prefix=*/"", precision);
    const Shape y{type.shape[0], ranks * seq, layer.out_features()};
    answer[rank].emplace("y", as_output({type.dtype, y}, layer.forward(x)));
    if (!backward) continue;
    const Matrix grad_y = Matrix::of(inputs[rank].at("grad_y"));
    layer.add_weight_gradients(x, grad_y, /*parts=*/ranks);
    layer.export_gradients(answer[rank], /*tokens_share_errors=*/false);
    // A rank stores its partial gradient in the narrow type before the reduce-scatter.
    const Matrix partial_grad_x =
        layer.input_gradient(grad_y).rounded(Roundoff::of(precision.narrow_type()));
    for (std::size_t i = 0; i < grad_x.size(); ++i) {
      grad_x[i].add({partial_grad_x.values[i], partial_grad_x.variances[i]}, precision);
    }
    answer[rank].emplace("grad_x", zeros(type));
  }
  // The reduce-scatter gives each token's summed gradient to the rank that holds the token.
  for (std::int64_t i = 0; i < std::ssize(grad_x); ++i) {
    set_element(answer[rank_of(i / hidden)].at("grad_x"), offset_of(i / hidden) + (i % hidden),
                grad_x[i].result(precision));
  }
  return answer;
}

}  // namespace twinrank::validate::references
