// A layout as the arguments of torchtitan.train. They override a recipe's values, so each is given
// even where it has torchtitan's default.

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "planning/emit/launch.h"
#include "planning/emit/torchtitan_recipe.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate::emit {
namespace {

void write_switch(std::string_view section, std::string_view name, bool is_on, CommandLine& line) {
  line.add(fmt::format("--{}.{}{}", section, is_on ? "" : "no_", name));
}

void write_torchtitan_batch(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--training.seq_len", launch.sequence_tokens);
  line.add("--training.global_batch_size", launch.sequences);
  // A pipeline cuts the local batch into micro-batches. Without one, gradients accumulate instead.
  line.add("--training.local_batch_size",
           layout.pp > 1 ? launch.sequences / layout.dp : layout.micro_batch);
  if (launch.steps) line.add("--training.steps", *launch.steps);
  // torchtitan refuses CUDA graphs with a pipeline, and with an all-to-all that waits for the host.
  line.add_if(layout.pp > 1 || layout.ep > 1, "--training.disable_cuda_graphs");
}

/// The most replicas, up to `wanted`, that torchtitan's mesh allows. They must divide dp, and each
/// must hold every expert.
int possible_replicas(const Layout& layout, int wanted) {
  return std::gcd(std::gcd(wanted, layout.dp), layout.stage_gpus() / layout.ep);
}

std::string_view reshard_policy(const Launch& launch) {
  if (!launch.layout.uses_fsdp()) return "never";
  // With a pipeline, the default keeps the gathered weights for the whole step.
  return launch.settings.framework.pipeline_keeps_weights ? "default" : "always";
}

void write_torchtitan_sharding(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  const bool is_unsharded = layout.sharding == Sharding::none;
  const int wanted = is_unsharded ? layout.dense_replicas() : layout.dp_replicate;
  const int replicas = possible_replicas(layout, wanted);
  line.add("--parallelism.data_parallel_replicate_degree", replicas);
  line.add("--parallelism.data_parallel_shard_degree", layout.dp / replicas);
  line.add("--parallelism.fsdp_reshard_after_forward", reshard_policy(launch));
  if (replicas != wanted) {
    line.cannot_express("{}: FSDP shards over the ranks of cp and ep, which leaves {}",
                        is_unsharded ? "sharding=none" : fmt::format("dp_replicate={}", wanted),
                        internal::counted(replicas, "replica"));
  }
  if (layout.dense_replicas() == 1) return;
  if (layout.sharding == Sharding::optimizer) {
    line.cannot_express("sharding=optimizer: FSDP shards the gradients too, as in ZeRO-2");
  }
  if (!layout.dp_overlap) line.cannot_express("dp_overlap=0: FSDP always overlaps");
}

void write_torchtitan_tensor_parallelism(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--parallelism.tensor_parallel_degree", layout.tp);
  if (layout.tp == 1) return;
  write_switch("parallelism", "enable_sequence_parallel", layout.sequence_parallel, line);
  const auto* attention = internal::find_block<internal::SelfAttention>(launch.model.layers);
  if (attention != nullptr && attention->kv_heads % layout.tp != 0) {
    line.cannot_express("tp={} with {} KV heads: torchtitan refuses it", layout.tp,
                        attention->kv_heads);
  }
}

void write_torchtitan_context(const Layout& layout, CommandLine& line) {
  line.add("--parallelism.context_parallel_degree", layout.cp);
  if (layout.cp == 1) return;
  line.add("--parallelism.context_parallel_load_balancer",
           layout.context == Context::ring ? "None" : "headtail");
  line.cannot_express("{}: FlexAttention all-gathers the keys and values",
                      layout.context == Context::ulysses ? "context=ulysses" : "the ring of cp");
}

void write_torchtitan_experts(const Layout& layout, CommandLine& line) {
  line.add("--parallelism.expert_parallel_degree", layout.ep);
  if (const int etp = layout.ep > 1 ? 1 : layout.tp; etp != layout.etp) {
    line.cannot_express("etp={} with tp={} and ep={}: etp is {}", layout.etp, layout.tp, layout.ep,
                        etp);
  }
  if (layout.ep_overlap) line.cannot_express("ep_overlap=1: the overlap is off");
}

std::string_view schedule_class(const Layout& layout) {
  switch (layout.schedule) {
    case Schedule::one_f_one_b:
      break;
    case Schedule::zero_bubble:
      return "InterleavedZeroBubble";
    case Schedule::dualpipev:
      return "DualPipeV";
  }
  return layout.interleave > 1 ? "Interleaved1F1B" : "1F1B";
}

/// Each chunk's modules: "tok_embeddings,layers.0", "layers.1,norm,lm_head". torchtitan's own split
/// counts the embedding and the head as layers, so even equal chunks must be spelled out.
std::vector<std::string> chunk_modules(const Launch& launch) {
  std::vector<std::string> chunks;
  std::int64_t layer = 0;
  for (const std::int64_t count : launch.chunk_layers) {
    std::vector<std::string> names;
    if (chunks.empty()) names.emplace_back("tok_embeddings");
    for (std::int64_t i = 0; i < count; ++i) names.push_back(fmt::format("layers.{}", layer++));
    if (chunks.size() + 1 == launch.chunk_layers.size()) names.emplace_back("norm,lm_head");
    chunks.push_back(fmt::to_string(fmt::join(names, ",")));
  }
  return chunks;
}

/// Whether PyTorch's schedule accepts the number of micro-batches.
bool fits_schedule(const Launch& launch) {
  const Layout& layout = launch.layout;
  const std::int64_t count = launch.micro_batches();
  if (layout.schedule == Schedule::dualpipev) return count >= layout.chunks();
  if (layout.schedule == Schedule::one_f_one_b && layout.interleave == 1) return count >= layout.pp;
  const std::int64_t rounds = std::max<std::int64_t>(1, count / layout.pp);
  return count % rounds == 0;
}

void write_torchtitan_pipeline(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--parallelism.pipeline_parallel_degree", layout.pp);
  if (layout.pp == 1) return;
  line.add("--parallelism.pipeline_parallel_schedule", schedule_class(layout));
  line.add("--parallelism.pipeline_parallel_microbatch_size", layout.micro_batch);
  line.add_list("--parallelism.module_fqns_per_model_part", chunk_modules(launch));
  if (!fits_schedule(launch)) {
    line.cannot_express("{} micro-batches on {} stages: {} refuses them", launch.micro_batches(),
                        layout.pp, schedule_class(layout));
  }
  if (launch.model.tied_embeddings) {
    line.cannot_express("tied embeddings in a pipeline: torchtitan refuses them");
  }
}

void write_compilation(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  const bool overlaps = layout.tp > 1 && layout.tp_overlap;
  const bool is_wanted = launch.settings.framework.fuses_elementwise || overlaps;
  const bool splits_backward = layout.pp > 1 && layout.schedule != Schedule::one_f_one_b;
  write_switch("compile", "enable", is_wanted, line);
  if (is_wanted) line.add("--compile.components", splits_backward ? "loss" : "model,loss");
  write_switch("compile", "enable_async_tensor_parallel", overlaps && !splits_backward, line);
  if (is_wanted && splits_backward) {
    line.cannot_express("{} under {}: PyTorch does not support a compiled model there",
                        overlaps ? "fused kernels and tp_overlap=1" : "fused kernels",
                        schedule_class(layout));
  }
}

void write_torchtitan_optimizer(OptimizerState state, CommandLine& line) {
  line.add("--optimizer.implementation",
           state == OptimizerState::fp32 ? "fused" : "fused_opt_states_bf16");
  if (state == OptimizerState::fp8) line.cannot_express("fp8 optimizer state: the state is bf16");
}

std::string_view checkpointing_policy(const Launch& launch, CommandLine& line) {
  switch (launch.layout.recompute) {
    case Recompute::none:
      return "none";
    case Recompute::full:
      return "full";
    case Recompute::layers:
      line.cannot_express("recompute_layers={}: every layer is recomputed",
                          launch.layout.recompute_layers);
      return "full";
    case Recompute::selective:
    case Recompute::modules:
      break;
  }
  const Modules modules = launch.layout.recompute == Recompute::modules
                              ? launch.layout.recompute_modules
                              : launch.settings.framework.selective_recompute;
  if (modules != modules_of(Module::per_op)) {
    line.cannot_express("recomputing {}: selective checkpointing is per op",
                        modules_text(modules & ~modules_of(Module::per_op)));
  }
  return "selective";
}

}  // namespace

void write_torchtitan(const Launch& launch, CommandLine& line) {
  line.remark(
      "They are for torchtitan.train. Release 0.4 takes these settings only from a Python recipe");
  line.ask_for("--hf_assets_path, the data, the learning rate{}, before the last line",
               launch.steps ? " and the checkpoints" : ", the checkpoints and --training.steps");
  write_torchtitan_recipe(launch, line);
  write_torchtitan_batch(launch, line);
  write_torchtitan_sharding(launch, line);
  write_torchtitan_tensor_parallelism(launch, line);
  write_torchtitan_context(launch.layout, line);
  write_torchtitan_pipeline(launch, line);
  if (launch.has_experts()) write_torchtitan_experts(launch.layout, line);
  write_compilation(launch, line);
  write_torchtitan_optimizer(launch.settings.optimizer_state, line);
  if (launch.layout.cuda_graphs)
    line.cannot_express("cuda_graphs=1: torchtitan decides where it uses them");
  if (launch.layout.attention == AttentionKernel::unfused) {
    line.cannot_express("attention=unfused: the kernel is fused");
  }
  // This is a subcommand, which would take any arguments after it as its own.
  line.add(fmt::format("activation-checkpoint:{}", checkpointing_policy(launch, line)));
}

}  // namespace twinrank::simulate::emit
