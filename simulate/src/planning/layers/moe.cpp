// An MoE block: the router, the dispatcher and the experts, on the rank that gets the most tokens.
// No token is dropped. A "row" is one copy of a token, bound for one expert.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cost/prices/deepep.h"
#include "planning/layers/blocks.h"
#include "planning/layers/gemms.h"
#include "planning/layers/linear.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {
namespace {

/// The rows of each expert on the busiest rank, which holds consecutive experts.
std::vector<RowGroup> busiest_ranks_rows(const StepShape& shape, const internal::Moe& moe) {
  const std::int64_t local = moe.experts / shape.layout.ep;
  const std::int64_t rows = shape.own_tokens() * moe.top_k * shape.layout.etp;
  if (shape.expert_shares.empty()) return {{internal::divide_up(rows, local), local}};
  const auto total = [](std::span<const double> shares) {
    return std::reduce(shares.begin(), shares.end());
  };
  std::span<const double> busiest = shape.expert_shares.first(local);
  for (std::int64_t first = local; first < moe.experts; first += local)
    busiest = std::ranges::max(busiest, shape.expert_shares.subspan(first, local), {}, total);
  std::vector<RowGroup> groups;
  groups.reserve(busiest.size());
  for (const double share : busiest)
    groups.push_back({std::llround(share * static_cast<double>(rows * shape.layout.ep))});
  return groups;
}

class MoeRecorder {
 public:
  MoeRecorder(Recorder& recorder, const internal::Moe& moe)
      : recorder_(recorder),
        moe_(moe),
        layout_(recorder.layout()),
        tokens_(recorder.shape().own_tokens()),
        width_(moe.latent > 0 ? moe.latent : recorder.hidden()),
        groups_(busiest_ranks_rows(recorder.shape(), moe)),
        rows_(WeightGemms{groups_}.rows()) {}

  void record() {
    router();
    if (moe_.shared.intermediate > 0) shared_expert();
    if (moe_.shared_gate) shared_gate();
    if (moe_.latent > 0) latent_projection(recorder_.hidden(), moe_.latent, true);
    // A dispatch's gradient is a combine, and a combine's gradient is a dispatch.
    exchange(Pass::forward, /*is_combine=*/false);
    exchange(Pass::input_gradient, /*is_combine=*/true);
    experts();
    exchange(Pass::forward, /*is_combine=*/true);
    exchange(Pass::input_gradient, /*is_combine=*/false);
    if (moe_.latent > 0) latent_projection(moe_.latent, recorder_.hidden(), false);
  }

 private:
  using enum LinearLayer::Parallelism;

  // Scores, top-k, the routing map, the balancing loss and the split sizes take about a dozen small
  // kernels. The host then reads the split sizes.
  void router() {
    constexpr int kSmallKernels = 12;
    record_linear(recorder_, {.parallelism = replicated,
                              .inputs = recorder_.hidden(),
                              .outputs = {moe_.experts},
                              .bias = moe_.router_bias,
                              .input_producers = kFromNorm,
                              .is_auxiliary = true});
    const double score_bytes = kFloat32Bytes * static_cast<double>(tokens_ * moe_.experts);
    recorder_.elementwise_both(2 * kSmallKernels * score_bytes, 2 * kSmallKernels * score_bytes,
                               kSmallKernels);
    recorder_.save(2 * score_bytes);
    recorder_.add({Pass::forward, trace::HostCopy{{DType::int64, {moe_.experts}}, true}});
  }

  void shared_expert() {
    record_mlp(recorder_, moe_.shared, Module::shared_experts, /*input_is_saved=*/true);
    recorder_.elementwise_both(3 * recorder_.hidden_bytes(), 3 * recorder_.hidden_bytes());
  }

  void shared_gate() {
    record_linear(recorder_, {.parallelism = replicated,
                              .inputs = recorder_.hidden(),
                              .outputs = {1},
                              .input_is_saved = true,
                              .is_auxiliary = true});
    recorder_.save(recorder_.hidden_bytes());
  }

  void latent_projection(std::int64_t inputs, std::int64_t outputs, bool input_is_saved) {
    record_linear(
        recorder_,
        {replicated, inputs, {outputs}, moe_.shared.bias, recorder_.modules(), input_is_saved});
  }

  // With expert tensor parallelism, the ranks that share an expert gather each other's rows, and
  // reduce-scatter their results.
  void exchange(Pass pass, bool is_combine) {
    const double token_bytes = activation_bytes(tokens_, width_);
    const double sent_bytes = token_bytes * static_cast<double>(moe_.top_k);
    const double expert_bytes = activation_bytes(rows_, width_);
    const double received_bytes = expert_bytes / layout_.etp;
    recorder_.hold_briefly(sent_bytes + expert_bytes);
    recorder_.communicate(pass, {is_combine ? Collective::reduce_scatter : Collective::all_gather,
                                 LayerGroup::etp, expert_bytes});
    if (layout_.dispatcher == Dispatcher::deepep && layout_.ep > 1) {
      // A token arrives once on a rank, and is then copied for each of that rank's experts.
      const double copy_bytes = received_bytes / static_cast<double>(moe_.top_k);
      recorder_.add({.pass = pass, .communication = DeepEpCall{moe_, is_combine, copy_bytes}});
      const double copies =
          mean_destinations({moe_.experts, moe_.top_k, moe_.groups, moe_.top_groups}, layout_.ep);
      recorder_.elementwise(pass, (copies * copy_bytes * layout_.etp) + expert_bytes);
      return;
    }
    // Rows are permuted by rank before the all-to-all, and sorted by expert after it.
    recorder_.elementwise(pass, token_bytes + sent_bytes);
    recorder_.communicate(pass, {Collective::all_to_all, LayerGroup::ep, received_bytes});
    if (layout_.ep > 1 && layout_.ep < moe_.experts) recorder_.elementwise(pass, 2 * expert_bytes);
  }

  // The activation multiplies by the router's weights, so the combine saves nothing.
  void experts() {
    const std::int64_t intermediate = internal::divide_up(moe_.expert.intermediate, layout_.etp);
    const std::int64_t widened = (moe_.expert.gated ? 2 : 1) * intermediate;
    grouped_linear(width_, widened, /*input_producers=*/0);
    recorder_.save(activation_bytes(rows_, widened));
    recorder_.within(Module::moe_act, [&] {
      record_activation(recorder_, moe_.expert, activation_bytes(rows_, intermediate));
    });
    grouped_linear(intermediate, width_, modules_of(Module::moe_act));
  }

  // LoRA leaves the routed experts frozen.
  void grouped_linear(std::int64_t inputs, std::int64_t outputs, Modules input_producers) {
    const TrainingSettings& settings = recorder_.shape().settings;
    const WeightGemms gemms{groups_, inputs, outputs, settings.precision,
                            /*is_grouped=*/layout_.ep < moe_.experts};
    const bool is_trained = settings.lora_rank == 0;
    Weights& weights = recorder_.recording().experts;
    count_weight(recorder_, gemms, is_trained,
                 static_cast<double>(tokens_ * moe_.top_k * layout_.etp), weights);
    if (moe_.expert.bias) {
      const std::int64_t biases = outputs * moe_.experts / layout_.ep;
      weights.add({.all = biases, .trained = is_trained ? biases : 0});
      recorder_.elementwise(Pass::weight_gradient, activation_bytes(rows_, outputs));
    }
    const auto input_elements = static_cast<double>(rows_ * inputs);
    record_cast(recorder_, Pass::forward, gemms.precision, input_elements);
    record_cast(recorder_, Pass::input_gradient, gemms.precision,
                static_cast<double>(rows_ * outputs));
    for (const Pass pass : {Pass::forward, Pass::input_gradient})
      recorder_.add({pass, gemms.gemm(pass, settings.framework)});
    record_weight_upkeep(recorder_, gemms, is_trained);
    if (!is_trained) return;
    recorder_.add({Pass::weight_gradient, gemms.gemm(Pass::weight_gradient, settings.framework)});
    recorder_.save(input_elements * operand_bytes(gemms.precision), input_producers);
  }

  Recorder& recorder_;
  const internal::Moe& moe_;
  const Layout& layout_;
  std::int64_t tokens_;
  /// Of a dispatched token.
  std::int64_t width_;
  std::vector<RowGroup> groups_;
  std::int64_t rows_;
};

}  // namespace

void record_block(Recorder& recorder, const internal::Moe& moe) {
  recorder.within(Module::moe, [&] { MoeRecorder(recorder, moe).record(); });
}

}  // namespace twinrank::simulate
