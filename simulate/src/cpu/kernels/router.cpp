// The MoE's router: scores, top-k and weights, and their backward pass. The costs are rough counts
// of bytes moved, which decide only how loops are split over threads.

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/kernels/indices.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

/// Keeps in `best` the indices of the largest keys so far, largest first. This insertion sort is
/// stable, so ties go to the lowest index if the indices come in ascending order.
class TopK {
 public:
  TopK(std::span<const float> keys, std::span<std::int32_t> best) : keys_(keys), best_(best) {}

  void consider(std::int64_t first, std::int64_t count) {
    for (std::int64_t index = first; index < first + count; ++index) {
      std::size_t slot = std::min(considered_++, best_.size());
      for (; slot > 0 && portable::outranks(keys_[index], keys_[best_[slot - 1]]); --slot) {
        if (slot < best_.size()) best_[slot] = best_[slot - 1];
      }
      if (slot < best_.size()) best_[slot] = static_cast<std::int32_t>(index);
    }
  }

 private:
  std::span<const float> keys_;
  std::span<std::int32_t> best_;
  std::size_t considered_ = 0;
};

/// Routes one token after another, with one thread's buffers.
class TokenRouter {
 public:
  TokenRouter(const Cpu& cpu, const op::Route& op)
      : cpu_(cpu),
        op_(op),
        experts_(op.logits.dim(1)),
        ones_(scratch_.row(experts_)),
        bias_(scratch_.row(op.selection_bias ? experts_ : 0)),
        biased_scores_(scratch_.row(std::ssize(bias_))),
        group_scores_(scratch_.row(op.settings.n_group)),
        best_groups_(op.settings.limits_groups() ? op.settings.topk_group : 0) {
    std::ranges::fill(ones_, 1.0F);
    if (op.selection_bias) load(cpu, op.selection_bias, 0, bias_);
  }

  void route(std::int64_t token) {
    const std::span<const float> logits = row_of<float>(op_.logits, token);
    const std::span<float> scores = row_of<float>(op_.probabilities, token);
    const std::span<std::int32_t> chosen = row_of<std::int32_t>(op_.experts, token);
    score(logits, scores);
    // The values are already in place. Storing them replaces any NaN with the canonical NaN.
    store(cpu_, scores, op_.probabilities, token * experts_);
    if (op_.selection_bias) {
      std::ranges::copy(scores, biased_scores_.begin());
      cpu_.simd.add(biased_scores_, bias_.data());
      choose(biased_scores_, biased_scores_, chosen);
    } else {
      choose(logits, scores, chosen);
    }
    weigh({scores.data(), chosen.data(), std::ssize(chosen)}, row_of<float>(op_.weights, token));
  }

 private:
  void score(std::span<const float> logits, std::span<float> scores) const {
    std::ranges::copy(logits, scores.begin());
    if (op_.settings.sigmoid) {
      cpu_.simd.sigmoid(scores);
      return;
    }
    // The softmax subtracts the largest logit, so that no exponential overflows. Any NaN makes
    // every score NaN, whether or not it is taken for the largest.
    cpu_.simd.exp_shifted(scores, std::ranges::max(logits));
    // A dot product with ones sums in the order that docs/arithmetic.md defines.
    cpu_.simd.divide(scores, cpu_.simd.dot(scores, ones_.data()));
  }

  /// Experts are ranked by their `keys`, and groups by the `values` of their best experts.
  void choose(std::span<const float> keys, std::span<const float> values,
              std::span<std::int32_t> chosen) {
    TopK top_k(keys, chosen);
    if (!op_.settings.limits_groups()) {
      top_k.consider(0, experts_);
      return;
    }
    const std::int64_t size = experts_ / op_.settings.n_group;
    for (std::int64_t group = 0; group < op_.settings.n_group; ++group) {
      std::array<std::int32_t, 2> best{};
      TopK(keys, best).consider(group * size, size);
      group_scores_[group] = size == 1 ? values[best[0]] : values[best[0]] + values[best[1]];
    }
    TopK(group_scores_, best_groups_).consider(0, op_.settings.n_group);
    std::ranges::sort(best_groups_);
    for (const std::int32_t group : best_groups_) top_k.consider(group * size, size);
  }

  void weigh(const internal::Choices& choices, std::span<float> weights) const {
    const float divisor = choices.divisor(op_.settings);
    for (std::int64_t choice = 0; choice < choices.top_k; ++choice) {
      weights[choice] =
          portable::canonical(choices.score(choice) / divisor * op_.settings.routed_scaling_factor);
    }
  }

  const Cpu& cpu_;
  const op::Route& op_;
  std::int64_t experts_;
  Scratch scratch_;
  std::span<float> ones_;
  std::span<float> bias_;
  std::span<float> biased_scores_;
  std::span<float> group_scores_;
  std::vector<std::int32_t> best_groups_;
};

void plain_softmax_backward(const Cpu& cpu, const op::RouteBackward& op, std::int64_t first_token,
                            std::int64_t end_token) {
  const std::int64_t experts = op.probabilities.dim(1);
  Scratch scratch;
  const std::span<float> grad = scratch.row(experts);
  const std::span<float> differences = scratch.row(experts);
  const std::span<float> excess = scratch.row(experts);
  for (std::int64_t token = first_token; token < end_token; ++token) {
    const std::span<const float> probabilities = row_of<float>(op.probabilities, token);
    const std::span<const std::int32_t> chosen = row_of<std::int32_t>(op.experts, token);
    // Softmax's gradient is p[i] * (g[i] - dot(p, g)). The bracket, called the excess here,
    // is computed as dot(p, g[i] - g), which avoids cancellation when p[i] is close to 1.
    const auto excess_of = [&](float gradient) {
      std::ranges::transform(grad, differences.begin(),
                             [&](float other) { return gradient - other; });
      return cpu.simd.dot(probabilities, differences.data());
    };
    std::ranges::fill(grad, 0.0F);
    for (std::size_t j = 0; j < chosen.size(); ++j) {
      grad[chosen[j]] +=
          row_of<float>(op.grad_weights, token)[j] * op.settings.routed_scaling_factor;
    }
    // Every expert that was not chosen has a gradient of 0, and so the same excess.
    std::ranges::fill(excess, excess_of(0));
    for (const std::int32_t expert : chosen) excess[expert] = excess_of(grad[expert]);
    for (std::int64_t e = 0; e < experts; ++e) excess[e] *= probabilities[e];
    store(cpu, excess, op.grad_logits, token * experts);
  }
}

void choices_backward(const Cpu& cpu, const op::RouteBackward& op, std::int64_t token) {
  const internal::Choices choices{row_of<float>(op.probabilities, token).data(),
                                  row_of<std::int32_t>(op.experts, token).data(),
                                  op.experts.dim(1)};
  const internal::ChoiceGradients gradients(op.settings, choices,
                                            row_of<float>(op.grad_weights, token).data());
  const std::span<float> grad = row_of<float>(op.grad_logits, token);
  for (std::int64_t e = 0; e < std::ssize(grad); ++e) grad[e] = gradients.of_unchosen(e);
  for (std::int64_t choice = 0; choice < choices.top_k; ++choice) {
    grad[choices.experts[choice]] = gradients.of_choice(choice);
  }
  store(cpu, grad, op.grad_logits, token * std::ssize(grad));
}

}  // namespace

void execute(const Cpu& cpu, const op::Route& op) {
  for (const Operand* out : {&op.probabilities, &op.experts, &op.weights}) allocate(cpu, *out);
  const std::int64_t token_cost = op.logits.dim(1) * 16;
  parallel_ranges(op.logits.dim(0), token_cost, [&](std::int64_t first, std::int64_t end) {
    TokenRouter router(cpu, op);
    for (std::int64_t token = first; token < end; ++token) router.route(token);
  });
}

void execute(const Cpu& cpu, const op::RouteBackward& op) {
  const std::int64_t experts = op.probabilities.dim(1);
  require_below<std::int32_t>("experts", op.experts, experts);
  allocate(cpu, op.grad_logits);
  const std::int64_t token_cost = experts * 16;
  parallel_ranges(op.experts.dim(0), token_cost, [&](std::int64_t first, std::int64_t end) {
    if (op.settings.is_plain_softmax()) {
      plain_softmax_backward(cpu, op, first, end);
    } else {
      for (std::int64_t token = first; token < end; ++token) choices_backward(cpu, op, token);
    }
  });
}

}  // namespace twinrank::simulate
