// The units of a model, and the small blocks: norms, residual connections, MLPs, the embedding and
// the head.

#include "planning/layers/blocks.h"

#include "planning/layers/linear.h"

namespace twinrank::simulate {
namespace {

using Parallelism = LinearLayer::Parallelism;

void record_hidden_norm(Recorder& recorder) {
  record_norm(recorder, recorder.hidden_bytes(),
              recorder.hidden() * (recorder.shape().model.norm_bias ? 2 : 1));
}

// In the backward pass, the gradient that went round the block is added to the block's own.
void record_residual(Recorder& recorder) {
  const double bytes = recorder.hidden_bytes();
  recorder.elementwise_both(3 * bytes, 3 * bytes);
  if (!recorder.shape().model.residual_dropout) return;
  const double mask_bytes = bytes / kBf16Bytes;
  recorder.save(mask_bytes);
  recorder.elementwise(Pass::input_gradient, (2 * bytes) + mask_bytes);
}

void record_blocks(Recorder& recorder, const internal::Layer& blocks) {
  for (const internal::Block& block : blocks) {
    recorder.within(Module::layernorm, [&] { record_hidden_norm(recorder); });
    std::visit([&](const auto& kind) { record_block(recorder, kind); }, block);
    if (recorder.shape().model.post_norm) record_hidden_norm(recorder);
    record_residual(recorder);
  }
}

std::int64_t embedding_weights(const Recorder& recorder) {
  return recorder.split(recorder.shape().model.vocabulary) * recorder.hidden();
}

// Each rank looks up the tokens in its part of the vocabulary, and has zeros for the rest.
void record_lookup(Recorder& recorder) {
  const double bytes = activation_bytes(recorder.shape().tokens(), recorder.hidden());
  const bool is_sequence_parallel = recorder.layout().sequence_parallel;
  recorder.elementwise(Pass::forward, 2 * bytes);
  recorder.communicate(Pass::forward,
                       {is_sequence_parallel ? Collective::reduce_scatter : Collective::all_reduce,
                        LayerGroup::tp, bytes});
  recorder.hold_briefly(bytes);
  if (recorder.shape().settings.lora_rank > 0) return;
  if (is_sequence_parallel)
    recorder.communicate(Pass::input_gradient, {Collective::all_gather, LayerGroup::tp, bytes});
  // Autograd fills a dense gradient of the whole table, which is then added to the float32 sum.
  const double table_bytes =
      static_cast<double>(embedding_weights(recorder)) * ((2 * kBf16Bytes) + (2 * kFloat32Bytes));
  recorder.elementwise(Pass::weight_gradient, (2 * bytes) + table_bytes, /*kernels=*/3);
}

/// Bytes for each logit, counted from the tensors that each implementation reads and writes.
struct LossBytes {
  double saved, transient, forward_traffic, backward_traffic;
  int kernels;
};

LossBytes loss_bytes(CrossEntropy kind) {
  switch (kind) {
    case CrossEntropy::fused:
      // One kernel reads the logits twice, and overwrites them with their gradient.
      return {2, 0, 6, 4, 1};
    case CrossEntropy::float32_in_place:
      // A cast, the maximum, a subtraction, exp, the sum and a division. Then a product and a cast.
      return {4, 2, 38, 14, 4};
    case CrossEntropy::autograd:
      break;
  }
  // The logits and their log-softmax are saved, and the backward pass makes two more in float32.
  return {6, 8, 14, 22, 2};
}

void record_head(Recorder& recorder, bool owns_weight) {
  const std::int64_t vocabulary = recorder.split(recorder.shape().model.vocabulary);
  record_hidden_norm(recorder);
  record_linear(recorder, {.inputs = recorder.hidden(),
                           .outputs = {vocabulary},
                           .is_auxiliary = true,
                           .owns_weight = owns_weight});
  const auto tokens = static_cast<double>(recorder.shape().tokens());
  const double logits = tokens * static_cast<double>(vocabulary);
  const LossBytes loss = loss_bytes(recorder.framework().cross_entropy);
  recorder.elementwise_both(logits * loss.forward_traffic, logits * loss.backward_traffic,
                            loss.kernels);
  // The ranks agree on each token's maximum, and then on its sum.
  for (int round = 0; round < 2; ++round) {
    recorder.communicate(Pass::forward,
                         {Collective::all_reduce, LayerGroup::tp, tokens * kFloat32Bytes});
  }
  recorder.save(logits * loss.saved);
  // The logits' gradient takes their place, so the head's GEMMs need no room for it.
  recorder.recording().transient_bytes =
      (logits * loss.transient) + activation_bytes(recorder.shape().tokens(), recorder.hidden());
}

// The next token's embedding and the hidden state are each normalised, and projected to one.
void record_mtp_input(Recorder& recorder) {
  record_lookup(recorder);
  record_hidden_norm(recorder);
  record_hidden_norm(recorder);
  record_linear(recorder,
                {.inputs = 2 * recorder.hidden(), .outputs = {recorder.split(recorder.hidden())}});
}

}  // namespace

// The backward pass has a second kernel for the weight's gradient. Unfused, that one reads the
// input and the gradient again.
void record_norm(Recorder& recorder, double bytes, std::int64_t weights) {
  recorder.add_weights(weights);
  recorder.save_input(bytes);
  recorder.elementwise(Pass::forward, 2 * bytes);
  recorder.elementwise(Pass::input_gradient,
                       (recorder.framework().fuses_elementwise ? 3 : 5) * bytes, /*kernels=*/2);
}

void record_activation(Recorder& recorder, const internal::Mlp& mlp, double output_bytes) {
  const double input_bytes = (mlp.gated ? 2 : 1) * output_bytes;
  recorder.elementwise_both(input_bytes + output_bytes, (2 * input_bytes) + output_bytes);
  recorder.hold_briefly(input_bytes + output_bytes);
  if (!mlp.gated || recorder.framework().fuses_elementwise) return;
  // Unfused, the gate's activation is a tensor of its own, and the product saves it.
  recorder.elementwise_both(2 * output_bytes, 4 * output_bytes);
  recorder.save(output_bytes);
}

void record_mlp(Recorder& recorder, const internal::Mlp& mlp, Module module, bool input_is_saved) {
  const std::int64_t intermediate = recorder.split(mlp.intermediate);
  const std::vector<std::int64_t> widths(mlp.gated ? 2 : 1, intermediate);
  const double bytes = activation_bytes(recorder.shape().tokens(), intermediate);
  recorder.within(module, [&] {
    record_linear(recorder, {Parallelism::column, recorder.hidden(), widths, mlp.bias, kFromNorm,
                             input_is_saved});
    recorder.save(bytes * static_cast<double>(widths.size()));
    record_activation(recorder, mlp, bytes);
    record_linear(
        recorder,
        {Parallelism::row, intermediate, {recorder.hidden()}, mlp.bias, recorder.modules()});
  });
}

void record_block(Recorder& recorder, const internal::Mlp& mlp) {
  record_mlp(recorder, mlp, Module::mlp, /*input_is_saved=*/false);
}

Recording record_unit(const StepShape& shape, const Unit& unit) {
  Recorder recorder(shape, unit);
  switch (unit.role) {
    case Unit::Role::embedding:
      recorder.add_weights(embedding_weights(recorder) +
                           (shape.model.learned_positions * shape.model.hidden));
      record_lookup(recorder);
      break;
    case Unit::Role::embedding_copy:
      recorder.add_weights(embedding_weights(recorder));
      break;
    case Unit::Role::mtp_layer:
      record_mtp_input(recorder);
      [[fallthrough]];
    case Unit::Role::layer:
      record_blocks(recorder, unit.blocks);
      break;
    case Unit::Role::head:
      record_head(recorder, /*owns_weight=*/!shape.model.tied_embeddings);
      break;
    case Unit::Role::mtp_head:
      record_head(recorder, /*owns_weight=*/false);
      break;
  }
  return std::move(recorder.recording());
}

}  // namespace twinrank::simulate
