// A layout and a precision as the arguments of Megatron-LM's pretraining scripts.

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "planning/emit/launch.h"
#include "planning/emit/megatron_model.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate::emit {
namespace {

bool uses_megatron_fsdp(const Layout& layout) {
  return layout.uses_fsdp() || layout.sharding == Sharding::gradients;
}

/// "Et*7|t*8|t*8|t*7mL": the embedding, layers, multi-token prediction and the loss.
std::string pipeline_layout(const Launch& launch) {
  std::vector<std::string> chunks;
  chunks.reserve(launch.chunk_layers.size());
  for (const std::int64_t count : launch.chunk_layers) {
    chunks.push_back(count > 0 ? fmt::format("t*{}", count) : "");
  }
  return fmt::format("E{}{}L", fmt::join(chunks, "|"),
                     std::string(launch.model.mtp_layers.size(), 'm'));
}

/// The interleaved schedule runs micro-batches in groups. No group may be shorter than the
/// pipeline.
void write_micro_batch_groups(const Launch& launch, CommandLine& line) {
  const std::int64_t count = launch.micro_batches();
  const int pp = launch.layout.pp;
  if (count % pp == 0) return;
  if (count < pp) {
    line.cannot_express(
        "interleaving with fewer micro-batches than stages: Megatron-LM refuses it");
    return;
  }
  std::int64_t group = pp;
  while (count % group != 0 && count % group < pp) ++group;
  line.add("--microbatch-group-size-per-virtual-pipeline-stage", group);
  line.cannot_express("{} micro-batches in groups of {}: groups of {} hold more activations", count,
                      pp, group);
}

void write_megatron_pipeline(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--pipeline-model-parallel-size", layout.pp);
  if (layout.pp == 1) return;
  if (layout.schedule != Schedule::one_f_one_b) {
    line.cannot_express("schedule={}: the same chunks run under {}1F1B",
                        layout.schedule == Schedule::dualpipev ? "dualpipev" : "zero-bubble",
                        layout.interleave > 1 ? "interleaved " : "");
  }
  if (layout.interleave > 1) write_micro_batch_groups(launch, line);
  if (is_megatron_hybrid(launch.model)) return;
  const auto& counts = launch.chunk_layers;
  if (std::ranges::adjacent_find(counts, std::not_equal_to{}) != counts.end()) {
    line.add("--pipeline-model-parallel-layout", pipeline_layout(launch));
  } else if (layout.interleave > 1) {
    line.add("--num-virtual-stages-per-pipeline-rank", layout.interleave);
  }
}

void write_megatron_context(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--context-parallel-size", layout.cp);
  if (layout.cp == 1) return;
  line.add("--cp-comm-type", layout.context == Context::ulysses ? "a2a" : "p2p");
  if (layout.context == Context::ring) line.cannot_express("context=ring: the ring is a zigzag");
  if (launch.sequence_tokens % (std::int64_t{2} * layout.cp) != 0) {
    line.cannot_express("a sequence that 2 x cp does not divide: Megatron-LM refuses it");
  }
}

/// Why Megatron-LM cannot overlap this layout's all-to-alls, or nothing if it can.
std::string_view obstacle_to_ep_overlap(const Launch& launch) {
  const Layout& layout = launch.layout;
  if (layout.ep == 1) return "with ep=1";
  if (is_megatron_hybrid(launch.model)) return "for a hybrid model";
  if (layout.pp > 1 && layout.interleave == 1) return "in a pipeline without interleaving";
  if ((layout.recompute_modules & modules_of(Module::moe)) != 0) return "while moe is recomputed";
  if (layout.recompute != Recompute::full && layout.recompute != Recompute::layers) return {};
  const auto* attention = internal::find_block<internal::SelfAttention>(launch.model.layers);
  if (launch.model.residual_dropout || (attention != nullptr && attention->dropout)) {
    return "while layers with dropout are recomputed";
  }
  if (launch.model.mtp_layers.size() > 1) return "while several MTP modules are recomputed";
  return {};
}

void write_megatron_experts(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.add("--expert-model-parallel-size", layout.ep);
  line.add("--expert-tensor-parallel-size", layout.etp);
  line.add("--moe-grouped-gemm");
  line.add("--moe-permute-fusion");
  const bool wants_deepep = layout.dispatcher == Dispatcher::deepep;
  if (wants_deepep && layout.ep * layout.etp > 1) {
    line.add("--moe-token-dispatcher-type", "flex");
    line.add("--moe-flex-dispatcher-backend", "deepep");
    // DeepEP sends the router's probabilities only as float32.
    line.add("--moe-router-dtype", "fp32");
    line.ask_for(
        "DeepEP, or on an NVL72 rack HybridEP with --moe-flex-dispatcher-backend hybridep");
  } else {
    line.add("--moe-token-dispatcher-type", "alltoall");
    if (wants_deepep) line.cannot_express("dispatcher=deepep on one GPU: alltoall is used");
  }
  if (!layout.ep_overlap) return;
  const std::string_view obstacle = obstacle_to_ep_overlap(launch);
  line.add_if(obstacle.empty(), "--overlap-moe-expert-parallel-comm");
  if (!obstacle.empty()) line.cannot_express("ep_overlap=1 {}: the overlap is off", obstacle);
}

void write_recomputed_modules(const Launch& launch, Modules modules, CommandLine& line) {
  if ((modules & modules_of(Module::per_op)) != 0) {
    line.cannot_express("torchtitan's per-op checkpointing: core_attn is recomputed instead");
    modules = (modules & ~modules_of(Module::per_op)) | modules_of(Module::core_attn);
  }
  // Megatron-LM refuses these two for a model that lacks them.
  Modules absent = launch.has_experts() ? 0 : modules_of(Module::moe_act);
  if (internal::find_block<internal::LatentAttention>(launch.model.layers) == nullptr) {
    absent |= modules_of(Module::mla_up_proj);
  }
  if ((modules & absent) != 0) {
    line.remark("The model has no {} to recompute", modules_text(modules & absent));
  }
  std::vector<std::string> names;
  for (Modules rest = modules & ~absent; rest != 0; rest &= rest - 1) {
    names.push_back(modules_text(rest & -rest));
  }
  if (names.empty()) return;
  line.add("--recompute-granularity", "selective");
  line.add_list("--recompute-modules", names);
}

void write_recomputed_layers(const Launch& launch, CommandLine& line) {
  const bool is_all = launch.layout.recompute == Recompute::full;
  line.add("--recompute-granularity", "full");
  line.add("--recompute-method", is_all ? "uniform" : "block");
  line.add("--recompute-num-layers", is_all ? 1 : launch.layout.recompute_layers);
  const auto is_split = [](const internal::Layer& layer) { return layer.size() > 1; };
  if (is_megatron_hybrid(launch.model) && std::ranges::any_of(launch.model.layers, is_split)) {
    line.cannot_express(
        "recomputing whole layers: in a hybrid model, each block counts as a layer");
  }
}

void write_megatron_recomputation(const Launch& launch, CommandLine& line) {
  switch (launch.layout.recompute) {
    case Recompute::none:
      break;
    case Recompute::selective:
      write_recomputed_modules(launch, launch.settings.framework.selective_recompute, line);
      break;
    case Recompute::modules:
      write_recomputed_modules(launch, launch.layout.recompute_modules, line);
      break;
    case Recompute::full:
    case Recompute::layers:
      write_recomputed_layers(launch, line);
      break;
  }
}

void write_megatron_sharding(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  const bool is_sharded = layout.sharding != Sharding::none;
  line.add_if(is_sharded, "--use-distributed-optimizer");
  if (uses_megatron_fsdp(layout)) {
    line.add("--use-megatron-fsdp");
    line.add("--data-parallel-sharding-strategy",
             layout.uses_fsdp() ? "optim_grads_params" : "optim_grads");
    line.add("--ckpt-format", "fsdp_dtensor");
    if (!layout.dp_overlap) line.cannot_express("dp_overlap=0: Megatron-FSDP always overlaps");
  }
  if (layout.dp_replicate > 1)
    line.add("--num-distributed-optimizer-instances", layout.dp_replicate);
  line.add_if(layout.dp_overlap, "--overlap-grad-reduce");
  line.add_if(
      layout.dp_overlap && is_sharded && launch.settings.framework.overlaps_weight_all_gather,
      "--overlap-param-gather");
}

void write_megatron_precision(const Launch& launch, CommandLine& line) {
  const Recipe precision = launch.settings.precision;
  line.add("--bf16");
  line.add_if(launch.settings.framework.gradient_bytes == 2, "--grad-reduce-in-bf16");
  switch (precision) {
    case Recipe::bf16:
      return;
    case Recipe::fp8:
      line.add("--fp8-format", "hybrid");
      line.add("--fp8-recipe", "tensorwise");
      break;
    case Recipe::mxfp8:
      line.add("--fp8-format", "e4m3");
      line.add("--fp8-recipe", "mxfp8");
      break;
    case Recipe::nvfp4:
      line.add("--fp4-format", "e2m1");
      line.add("--fp4-recipe", "nvfp4");
      break;
  }
  if (launch.settings.framework.quantized_weights != QuantizedWeights::primary) return;
  if (launch.layout.sharding == Sharding::none) {
    line.cannot_express("{} primary weights with sharding=none: bf16 weights are kept as well",
                        name_of(precision));
  } else {
    line.add(precision == Recipe::nvfp4 ? "--fp4-param-gather" : "--fp8-param-gather");
  }
}

void write_megatron_optimizer(const Launch& launch, CommandLine& line) {
  if (launch.settings.lora_rank > 0) {
    line.cannot_express("LoRA of rank {}: every parameter is trained", launch.settings.lora_rank);
  }
  if (launch.settings.optimizer_state == OptimizerState::fp32) return;
  const std::string_view type = name_of(launch.settings.optimizer_state);
  if (launch.layout.sharding == Sharding::none) {
    line.cannot_express("{} optimizer state with sharding=none: the state is fp32", type);
    return;
  }
  line.add("--use-precision-aware-optimizer");
  line.add("--exp-avg-dtype", type);
  line.add("--exp-avg-sq-dtype", type);
}

// The experts' sizes change from one micro-batch to the next, so they stay outside the graphs.
void write_cuda_graphs(const Launch& launch, CommandLine& line) {
  if (launch.layout.recompute == Recompute::full || launch.layout.recompute == Recompute::layers) {
    line.cannot_express("cuda_graphs=1 while whole layers are recomputed: they are off");
    return;
  }
  line.add("--cuda-graph-impl", "transformer_engine");
  line.add("--te-rng-tracker");
  if (!launch.has_experts()) return;
  line.add("--cuda-graph-modules", "attn");
  line.cannot_express(
      "cuda_graphs=1 for the experts, whose sizes vary: only attention is captured");
}

/// Megatron-LM checks this variable at start-up.
void ask_for_connections(const Layout& layout, CommandLine& line) {
  if (uses_megatron_fsdp(layout)) {
    line.ask_for("an environment in which CUDA_DEVICE_MAX_CONNECTIONS is unset or above 1");
  } else if (layout.tp > 1 || layout.cp > 1) {
    line.ask_for("CUDA_DEVICE_MAX_CONNECTIONS=1 in the environment, on GPUs before Blackwell{}",
                 layout.ep_overlap ? "; 32 favours the overlap of the experts' all-to-alls" : "");
  }
}

}  // namespace

void write_megatron(const Launch& launch, CommandLine& line) {
  const Layout& layout = launch.layout;
  line.remark("They are for {}, which works out dp={} from the number of GPUs",
              is_megatron_hybrid(launch.model) ? "pretrain_hybrid.py" : "pretrain_gpt.py",
              layout.dp);
  line.ask_for("the data, the tokenizer, the learning rate{}",
               launch.steps ? " and the checkpoints" : ", the checkpoints and --train-iters");
  write_megatron_model(launch, line);
  line.add("--seq-length", launch.sequence_tokens);
  line.add("--micro-batch-size", layout.micro_batch);
  line.add("--global-batch-size", launch.sequences);
  if (launch.steps) line.add("--train-iters", *launch.steps);
  line.add("--tensor-model-parallel-size", layout.tp);
  line.add_if(layout.tp > 1 && layout.sequence_parallel, "--sequence-parallel");
  line.add_if(layout.tp > 1 && layout.tp_overlap, "--tp-comm-overlap");
  write_megatron_context(launch, line);
  write_megatron_pipeline(launch, line);
  if (launch.has_experts()) write_megatron_experts(launch, line);
  write_megatron_recomputation(launch, line);
  write_megatron_sharding(launch, line);
  write_megatron_precision(launch, line);
  write_megatron_optimizer(launch, line);
  if (layout.attention == AttentionKernel::unfused) line.add("--attention-backend", "unfused");
  line.add_if(launch.settings.framework.cross_entropy == CrossEntropy::fused,
              "--cross-entropy-loss-fusion");
  if (layout.cuda_graphs) write_cuda_graphs(launch, line);
  ask_for_connections(layout, line);
}

}  // namespace twinrank::simulate::emit
