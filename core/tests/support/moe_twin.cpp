// The twin of a whole MoE layer. It follows docs/arithmetic.md, which fixes the order of an
// expert's rows and the stages in which a token's results are summed.

#include "support/moe_twin.h"

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <string>

#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

/// One of a token's experts, and what came back from it.
struct ExpertResult {
  std::int64_t expert = 0;
  float weight = 0;
  Values output;
  Values grad_input;
  float grad_weight = 0;
};

using TokenResults = std::vector<ExpertResult>;

Values row_at(const Array& matrix, std::int64_t row) {
  const std::int64_t width = matrix.shape()[1];
  Values values(width);
  for (std::int64_t i = 0; i < width; ++i) {
    values[i] = static_cast<float>(matrix.number_at((row * width) + i));
  }
  return values;
}

void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

Array entry_at(const Array& stacked, std::int64_t index) {
  return Array::build(
      {stacked.dtype(), stacked.shape().without_leading()}, [&](std::span<std::byte> bytes) {
        std::memcpy(bytes.data(), &stacked.bytes()[index * bytes.size()], bytes.size());
      });
}

Arrays quantized(const Array& rows, bool transpose = false) {
  return quantize({{"x", rows}}, QuantizeOptions(DType::float8_e4m3fn, Scaling::blockwise_1x128)
                                     .power_of_two_scales(true)
                                     .transpose(transpose));
}

Array through_fp8(const Array& rows) {
  return dequantize(quantized(rows), Scaling::blockwise_1x128, rows.dtype());
}

/// One element of a token's sum. Each entry of `stages` is the number of experts whose results are
/// summed and rounded before they travel, from the largest such run to the smallest.
// NOLINTNEXTLINE(misc-no-recursion): there are at most two stages.
float staged_sum(const TokenResults& results, std::span<const std::int64_t> stages, DType dtype,
                 const std::function<std::pair<float, float>(const ExpertResult&)>& term) {
  if (stages.empty()) {
    return fma_chain(0, std::ssize(results), [&](std::int64_t i) { return term(results[i]); });
  }
  float sum = 0;
  for (TokenResults left = results; !left.empty();) {
    const std::int64_t run = left.front().expert / stages.front();
    const auto others = std::ranges::stable_partition(
        left, [&](const ExpertResult& result) { return result.expert / stages.front() == run; });
    sum += rounded_to(dtype,
                      staged_sum({left.begin(), others.begin()}, stages.subspan(1), dtype, term));
    left.erase(left.begin(), others.begin());
  }
  return sum;
}

class LayerTwin {
 public:
  explicit LayerTwin(const Problem& problem)
      : problem_(problem),
        settings_{.sigmoid = problem.parameters.text("scoring_func") == "sigmoid",
                  .norm_topk_prob = problem.parameters.flag("norm_topk_prob"),
                  .routed_scaling_factor =
                      static_cast<float>(problem.parameters.number("routed_scaling_factor")),
                  .n_group = problem.parameters.integer("n_group"),
                  .topk_group = problem.parameters.integer("topk_group")},
        ranks_(problem.world_size()),
        local_(problem.parameters.integer("num_experts") / ranks_),
        top_k_(problem.parameters.integer("top_k")),
        dtype_(problem.inputs[0].at("hidden_states").dtype()),
        hidden_(problem.inputs[0].at("hidden_states").shape()[1]),
        is_fp8_(problem.parameters.flag("fp8")),
        outputs_(ranks_) {
    if (problem.parameters.text("dispatcher") != "deepep") return;
    node_size_ = std::min(problem.parameters.integer("ranks_per_node"), ranks_);
    if (node_size_ < ranks_) stages_.push_back(local_ * node_size_);
    if (node_size_ > 1) stages_.push_back(local_);
  }

  std::vector<Arrays> run() {
    for (const Arrays& in : problem_.inputs) route_tokens(in);
    for (int rank = 0; rank < ranks_; ++rank) run_experts(rank);
    for (int rank = 0; rank < ranks_; ++rank) finish_tokens(rank);
    return outputs_;
  }

 private:
  /// `form` says which operand is transposed, as in BLAS.
  Array gemm(const Arrays& in, std::string_view form, DType dtype) const {
    return matmul(in, form == "tn", form == "nt", dtype, problem_.arithmetic);
  }

  /// Returns out, grad_input in `input_dtype`, and the gradient of each of `weights`.
  Arrays mlp(const Arrays& weights, const Array& x, const Array& grad_out,
             DType input_dtype) const {
    if (is_fp8_) return mlp_in_fp8(weights, x, grad_out, input_dtype);
    const Array& w_gate = weights.at("gate_proj_weight");
    const Array& w_up = weights.at("up_proj_weight");
    const Array& w_down = weights.at("down_proj_weight");
    const Array gate = gemm({{"a", x}, {"b", w_gate}}, "nt", dtype_);
    const Array up = gemm({{"a", x}, {"b", w_up}}, "nt", dtype_);
    const Array activated = swiglu(gate, up);
    const Arrays grad =
        swiglu_backward(gemm({{"a", grad_out}, {"b", w_down}}, "nn", dtype_), gate, up);
    const Array through_gate = gemm({{"a", grad.at("gate")}, {"b", w_gate}}, "nn", DType::float32);
    return {{"out", gemm({{"a", activated}, {"b", w_down}}, "nt", dtype_)},
            {"grad_input", gemm({{"a", grad.at("up")}, {"b", w_up}, {"accumulator", through_gate}},
                                "nn", input_dtype)},
            {"gate_proj_weight", gemm({{"a", grad.at("gate")}, {"b", x}}, "tn", dtype_)},
            {"up_proj_weight", gemm({{"a", grad.at("up")}, {"b", x}}, "tn", dtype_)},
            {"down_proj_weight", gemm({{"a", grad_out}, {"b", activated}}, "tn", dtype_)}};
  }

  /// The product of two matrices from `quantized`, both with K as their last axis.
  Array scaled_gemm(const Arrays& a, const Arrays& b, Scaling b_scaling, DType dtype) const {
    return scaled_matmul({{"x", a.at("values")},
                          {"x_scale", a.at("scales")},
                          {"weight", b.at("values")},
                          {"weight_scale", b.at("scales")}},
                         Scaling::blockwise_1x128, b_scaling, ScaledMatmulOptions(dtype),
                         problem_.arithmetic);
  }

  Arrays mlp_in_fp8(const Arrays& weights, const Array& x, const Array& grad_out,
                    DType input_dtype) const {
    const auto times_weight = [&](const Array& rows, const char* name, bool transpose,
                                  DType dtype) {
      const auto recipe =
          QuantizeOptions(DType::float8_e4m3fn, Scaling::blockwise_128x128).transpose(transpose);
      return scaled_gemm(quantized(rows), quantize({{"x", weights.at(name)}}, recipe),
                         recipe.scaling(), dtype);
    };
    // The input was saved in FP8, so it is quantised twice.
    const auto wgrad = [&](const Array& grad_y, const Array& input) {
      return scaled_gemm(quantized(grad_y, /*transpose=*/true),
                         quantized(through_fp8(input), /*transpose=*/true),
                         Scaling::blockwise_1x128, dtype_);
    };
    const Array gate = times_weight(x, "gate_proj_weight", false, dtype_);
    const Array up = times_weight(x, "up_proj_weight", false, dtype_);
    const Array activated = swiglu(gate, up);
    const Arrays grad =
        swiglu_backward(times_weight(grad_out, "down_proj_weight", true, dtype_), gate, up);
    const Array grad_input =
        add(times_weight(grad.at("gate"), "gate_proj_weight", true, DType::float32),
            times_weight(grad.at("up"), "up_proj_weight", true, DType::float32));
    return {{"out", times_weight(activated, "down_proj_weight", false, dtype_)},
            {"grad_input", convert(grad_input, input_dtype)},
            {"gate_proj_weight", wgrad(grad.at("gate"), x)},
            {"up_proj_weight", wgrad(grad.at("up"), x)},
            {"down_proj_weight", wgrad(grad_out, activated)}};
  }

  void route_tokens(const Arrays& in) {
    const Array logits =
        gemm({{"a", in.at("hidden_states")}, {"b", in.at("gate_weight")}}, "nt", DType::float32);
    const Arrays& routing = routings_.emplace_back(
        route(logits, top_k_, settings_, values_if_given(in, "e_score_correction_bias")));
    std::vector<TokenResults>& tokens = results_.emplace_back(logits.shape()[0]);
    for (std::int64_t i = 0; i < std::ssize(tokens) * top_k_; ++i) {
      tokens[i / top_k_].push_back({routing.at("experts").integer_at(i),
                                    static_cast<float>(routing.at("weights").number_at(i))});
    }
  }

  /// One row of an expert: its token, that token's `grad_out`, and where its results go.
  struct Row {
    Values token;
    Values grad_out;
    ExpertResult* result;
  };

  std::vector<Row> rows_of(std::int64_t expert) {
    std::vector<Row> rows;
    const std::int64_t nodes = ranks_ / node_size_;
    for (std::int64_t i = 0; i < ranks_; ++i) {
      const std::int64_t sender = (i % nodes * node_size_) + (i / nodes);
      const Arrays& in = problem_.inputs[sender];
      // deepep sends grad_out itself, and alltoall sends it after applying the routing weights.
      const Array grad_out =
          is_fp8_ && !stages_.empty() ? through_fp8(in.at("grad_out")) : in.at("grad_out");
      for (std::int64_t token = 0; token < std::ssize(results_[sender]); ++token) {
        for (ExpertResult& result : results_[sender][token]) {
          if (result.expert != expert) continue;
          rows.push_back({row_at(in.at("hidden_states"), token), row_at(grad_out, token), &result});
        }
      }
    }
    return rows;
  }

  Arrays run_expert(const Arrays& weights, const std::vector<Row>& rows) const {
    Values x;
    Values grad;
    for (const Row& row : rows) {
      append(x, row.token);
      for (const float value : row.grad_out) grad.push_back(value * row.result->weight);
    }
    const TensorType type{dtype_, {std::ssize(rows), hidden_}};
    Array grad_rows = rounded_array(type, grad);
    if (is_fp8_ && stages_.empty()) grad_rows = through_fp8(grad_rows);
    Arrays pass = mlp(weights, rounded_array(type, x), grad_rows, dtype_);
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      ExpertResult& result = *rows[i].result;
      result.output = row_at(pass.at("out"), i);
      result.grad_input = row_at(pass.at("grad_input"), i);
      result.grad_weight = portable_dot(hidden_, [&](std::int64_t d) {
        return std::pair(rows[i].grad_out[d], result.output[d]);
      });
    }
    return pass;
  }

  void run_experts(int rank) {
    const Arrays& in = problem_.inputs[rank];
    std::map<std::string, Values> grads;
    for (std::int64_t e = 0; e < local_; ++e) {
      Arrays weights;
      for (const char* name : kProjections) weights.emplace(name, entry_at(in.at(name), e));
      const Arrays pass = run_expert(weights, rows_of((rank * local_) + e));
      for (const char* name : kProjections) append(grads[name], values_of(pass.at(name)));
    }
    for (const auto& [name, values] : grads) {
      outputs_[rank].emplace("grad_" + name, rounded_array(in.at(name).type(), values));
    }
  }

  /// Each token's sum of its experts' outputs, or of their inputs' gradients.
  Array token_sums(int rank, bool backward, DType dtype) const {
    Values sums;
    for (const TokenResults& results : results_[rank]) {
      for (std::int64_t d = 0; d < hidden_; ++d) {
        sums.push_back(staged_sum(results, stages_, dtype_, [&](const ExpertResult& result) {
          return backward ? std::pair(1.0F, result.grad_input[d])
                          : std::pair(result.weight, result.output[d]);
        }));
      }
    }
    return rounded_array({dtype, {std::ssize(results_[rank]), hidden_}}, sums);
  }

  void finish_tokens(int rank) {
    const Arrays& in = problem_.inputs[rank];
    const Array& x = in.at("hidden_states");
    Arrays& outputs = outputs_[rank];
    Array out = token_sums(rank, /*backward=*/false, dtype_);
    Array grad_x = token_sums(rank, /*backward=*/true, DType::float32);
    if (in.contains("shared_up_proj_weight")) {
      Arrays weights;
      for (const std::string name : kProjections) weights.emplace(name, in.at("shared_" + name));
      const Arrays pass = mlp(weights, x, in.at("grad_out"), DType::float32);
      for (const std::string name : kProjections) outputs["grad_shared_" + name] = pass.at(name);
      out = add(out, pass.at("out"));
      grad_x = add(grad_x, pass.at("grad_input"));
    }
    Values grad_weights;
    for (const TokenResults& results : results_[rank]) {
      for (const ExpertResult& result : results) grad_weights.push_back(result.grad_weight);
    }
    const Array grad_logits = route_backward(
        routings_[rank], rounded_array(routings_[rank].at("weights").type(), grad_weights),
        settings_);
    const Array& gate = in.at("gate_weight");
    outputs["out"] = out;
    outputs["grad_gate_weight"] = gemm({{"a", grad_logits}, {"b", x}}, "tn", gate.dtype());
    outputs["grad_hidden_states"] =
        gemm({{"a", grad_logits}, {"b", gate}, {"accumulator", grad_x}}, "nn", dtype_);
  }

  static constexpr std::array kProjections = {"gate_proj_weight", "up_proj_weight",
                                              "down_proj_weight"};

  const Problem& problem_;
  internal::RouterSettings settings_;
  std::int64_t ranks_;
  std::int64_t local_;
  std::int64_t top_k_;
  DType dtype_;
  std::int64_t hidden_;
  bool is_fp8_;
  /// With `alltoall` it is 1, which orders an expert's rows by sender.
  std::int64_t node_size_ = 1;
  std::vector<std::int64_t> stages_;
  // By rank.
  std::vector<Arrays> routings_;
  std::vector<std::vector<TokenResults>> results_;
  std::vector<Arrays> outputs_;
};

}  // namespace

std::vector<Arrays> moe(const Problem& problem) { return LayerTwin(problem).run(); }

}  // namespace twinrank::twin
