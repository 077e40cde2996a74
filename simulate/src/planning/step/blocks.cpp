#include "planning/step/blocks.h"

#include "planning/step/attention_core.h"
#include "planning/step/small_kernels.h"
#include "twinrank/core/algorithms/moe.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/ops.h"

namespace twinrank::simulate {

std::vector<Block> blocks_of(const Model& model, Unit unit) {
  if (unit == Unit::embedding) return {Block::embedding};
  if (unit == Unit::head) return {Block::head};
  std::vector blocks{Block::qkv, Block::attention, Block::attention_output,
                     unit == Unit::dense_layer ? Block::mlp : Block::experts};
  if (unit == Unit::expert_layer && model.shared_intermediate > 0)
    blocks.push_back(Block::shared_expert);
  return blocks;
}

TensorType StepShape::input_of(Block block) const {
  const Widths widths(model, layout.tp);
  if (block == Block::embedding) return {DType::int64, {rows()}};
  if (block == Block::attention) return {kHalf, {rows(), widths.qkv}};
  if (block == Block::attention_output) return {kHalf, {rows(), widths.heads * model.head_dim}};
  return {kHalf, {own_rows(), model.hidden}};
}

Array StepShape::expert_counts() const {
  const Parameters sizes{
      {"tokens", own_rows()}, {"num_experts", model.experts}, {"top_k", model.top_k}};
  return make_workload(find_algorithm("moe"), layout.ep, sizes).host_read("expert_counts", 0);
}

Blocks::Blocks(const Rank& rank, const StepGroups& groups, const StepShape& shape)
    : rank_(rank),
      groups_(groups),
      shape_(shape),
      model_(shape.model),
      widths_(shape.model, shape.layout.tp),
      linear_(rank, groups.tensor, shape.layout) {}

Tensor Blocks::forward(Block block, Tensor x, Tape& tape) {
  const Layout& layout = shape_.layout;
  const Shape q{layout.micro_batch, shape_.sequence_tokens / layout.cp, widths_.heads,
                model_.head_dim};
  switch (block) {
    case Block::embedding:
      return embedding(tape);
    case Block::qkv:
      return qkv(x, tape);
    case Block::attention:
      return attention_core(rank_, groups_.context, layout, {q, q.with(2, widths_.kv_heads)},
                            model_.attention_dropout, std::move(x), tape);
    case Block::attention_output: {
      Weight& output = weight("output", {model_.hidden, x.dim(1)}, model_.attention_output_bias);
      return add_residual(linear_.by_inputs(x, output, tape), tape);
    }
    case Block::mlp:
      return mlp("mlp", widths_.intermediate, x, tape);
    case Block::experts:
      return add_residual(experts(norm(x, tape), tape), tape);
    case Block::shared_expert:
      return mlp("shared", widths_.shared_intermediate, x, tape);
    case Block::head:
      break;
  }
  return head(x, tape);
}

std::int64_t Blocks::weight_bytes() const {
  std::int64_t bytes = 0;
  for (const auto& [name, each] : weights_)
    bytes += each.matrix.type().size_bytes() + each.gradient.type().size_bytes();
  return bytes;
}

Weight& Blocks::weight(const std::string& name, const Shape& shape, bool has_bias) {
  const auto [entry, is_new] = weights_.try_emplace(name);
  if (is_new) {
    entry->second = {in_no_time(rank_, {kHalf, shape}), in_no_time(rank_, {DType::float32, shape}),
                     has_bias};
  }
  return entry->second;
}

// The gradient that went round the block joins this one's.
Tensor Blocks::norm(const Tensor& x, Tape& tape) const {
  tape.push([this, x](const Tensor& grad) {
    small_kernel(rank_, "norm's weight", {grad, x}, {});
    const Tensor own = small_kernel(rank_, "norm", {grad, x}, {x.type()}).front();
    return small_kernel(rank_, "residual", {own, grad}, {x.type()}).front();
  });
  return small_kernel(rank_, "norm", {x}, {x.type()}).front();
}

// The residual has the size of `x`, and the norm before holds it.
Tensor Blocks::add_residual(const Tensor& x, Tape& tape) const {
  if (!model_.residual_dropout) return small_kernel(rank_, "residual", {x, x}, {x.type()}).front();
  const std::vector<Tensor> results =
      small_kernel(rank_, "residual", {x, x}, {x.type(), mask_for(x)});
  tape.push([this, mask = results.back()](const Tensor& grad) {
    return small_kernel(rank_, "dropout", {grad, mask}, {grad.type()}).front();
  });
  return results.front();
}

// Each rank looks up the tokens in its part of the vocabulary, and has zeros for the rest.
Tensor Blocks::embedding(Tape& tape) const {
  const TensorType rows{kHalf, {shape_.rows(), model_.hidden}};
  tape.push([this](const Tensor& grad) {
    const Tensor whole = linear_.gathered(grad);
    return small_kernel(rank_, "embedding", {whole}, {{DType::float32, whole.shape()}}).front();
  });
  return add_residual(linear_.summed(small_kernel(rank_, "embedding", {}, {rows}).front()), tape);
}

Tensor Blocks::qkv(const Tensor& x, Tape& tape) {
  Weight& projection = weight("qkv", {widths_.qkv, model_.hidden}, model_.qkv_bias);
  Tensor y = linear_.by_outputs(norm(x, tape), projection, tape);
  const auto change = [this](const char* name, const Tensor& of, const Tensor& beside) {
    return small_kernel(rank_, name, {of, beside}, {of.type()}).front();
  };
  if (model_.qk_norm) {
    tape.push([=](const Tensor& grad) { return change("heads' norm", grad, y); });
    y = change("heads' norm", y, {});
  }
  if (model_.learned_positions > 0) return y;
  tape.push([=](const Tensor& grad) { return change("rotary", grad, {}); });
  return change("rotary", y, {});
}

Tensor Blocks::mlp(const std::string& name, std::int64_t intermediate, const Tensor& x,
                   Tape& tape) {
  Weight& up =
      weight(name + " up", {(model_.gated ? 2 : 1) * intermediate, model_.hidden}, model_.mlp_bias);
  Weight& down = weight(name + " down", {model_.hidden, intermediate}, model_.mlp_bias);
  const Tensor wide = linear_.by_outputs(norm(x, tape), up, tape);
  tape.push([this, wide](const Tensor& grad) {
    return small_kernel(rank_, "activation", {grad, wide}, {wide.type()}).front();
  });
  const Tensor activated =
      small_kernel(rank_, "activation", {wide}, {{kHalf, {wide.dim(0), intermediate}}}).front();
  return add_residual(linear_.by_inputs(activated, down, tape), tape);
}

Tensor Blocks::experts(const Tensor& x, Tape& tape) {
  const std::int64_t local = model_.experts / shape_.layout.ep;
  const Shape widening{local, model_.expert_intermediate, model_.hidden};
  const MoeWeights weights{
      {weight("router", {model_.experts, model_.hidden}).matrix},
      {weight("gate", widening).matrix},
      {weight("up", widening).matrix},
      {weight("down", {local, model_.hidden, model_.expert_intermediate}).matrix}};
  const MoeForward forward = moe_forward(groups_.experts, x, weights, {model_.top_k, true});
  tape.push([this, weights, saved = forward.saved](const Tensor& grad) {
    const MoeGradients grads = moe_backward(groups_.experts, grad, weights, saved);
    for (const Linear& layer :
         {grads.weights.gate_proj, grads.weights.up_proj, grads.weights.down_proj}) {
      // The float32 sum is read and written in place.
      const Tensor& sum = weights_.at("up").gradient;
      small_kernel(rank_, "sum of gradients", {layer.weight, sum, sum}, {});
    }
    return grads.tokens;
  });
  return forward.out;
}

// As Megatron-LM has it: a kernel for each step of a float32 softmax, which works in place. The
// ranks agree on each token's maximum and sum.
Tensor Blocks::head(const Tensor& x, Tape& tape) {
  Weight& table = weight("head", {widths_.vocabulary, model_.hidden});
  const Tensor p = convert(linear_.by_outputs(norm(x, tape), table, tape), DType::float32);
  const auto over_vocabulary = [&] {
    const Tensor own = small_kernel(rank_, "loss", {p}, {{DType::float32, {p.dim(0)}}}).front();
    return shape_.layout.tp == 1 ? own : groups_.tensor.all_reduce(own);
  };
  const auto in_place = [this, p](const char* name, const Tensor& beside) {
    small_kernel(rank_, name, {p, p, beside}, {});
  };
  in_place("subtract", over_vocabulary());
  in_place("exp", {});
  Tensor sum = over_vocabulary();
  in_place("divide", sum);
  tape.push([=](const Tensor& grad) {
    in_place("multiply", grad);
    return convert(p, kHalf);
  });
  return sum;
}

}  // namespace twinrank::simulate
