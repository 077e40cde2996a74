#include "planning/search/layout_rules.h"

namespace twinrank::simulate {
namespace {

/// `heads` must divide among the tensor-parallel ranks. `shared_heads` may be copied instead.
void check_heads(std::int64_t heads, std::int64_t shared_heads, int tp, BrokenRule& broken) {
  broken.need(heads % tp == 0 && (shared_heads % tp == 0 || tp % shared_heads == 0),
              "tp must divide the heads, and divide the key heads or be a multiple of them");
}

void check_attention(std::int64_t heads, std::int64_t kv_heads, const Layout& layout,
                     BrokenRule& broken) {
  check_heads(heads, kv_heads, layout.tp, broken);
  broken.need(
      layout.context != Context::ulysses || layout.cp == 1 || heads / layout.tp % layout.cp == 0,
      "for ulysses, cp x tp must divide the heads");
}

void check_block(const internal::Block& block, const Layout& layout, BrokenRule& broken) {
  if (const auto* attention = std::get_if<internal::SelfAttention>(&block))
    check_attention(attention->heads, attention->kv_heads, layout, broken);
  if (const auto* latent = std::get_if<internal::LatentAttention>(&block))
    check_attention(latent->heads, latent->heads, layout, broken);
  if (const auto* mamba = std::get_if<internal::Mamba2>(&block))
    check_heads(mamba->heads, mamba->groups, layout.tp, broken);
  if (const auto* net = std::get_if<internal::GatedDeltaNet>(&block))
    check_heads(net->value_heads, net->key_heads, layout.tp, broken);
}

}  // namespace

void check_split(const TrainingWork& work, const Layout& layout, BrokenRule& broken) {
  for (const Unit& unit : work.units.distinct) {
    for (const internal::Block& block : unit.blocks) check_block(block, layout, broken);
  }
  const std::int64_t tokens = work.job.sequence_tokens;
  const bool is_zigzag = layout.cp > 1 && layout.context == Context::zigzag;
  broken.need(work.sequences() % (std::int64_t{layout.dp} * layout.micro_batch) == 0,
              "dp x micro_batch must divide the sequences");
  broken.need(tokens % (std::int64_t{layout.cp} * (is_zigzag ? 2 : 1)) == 0,
              "cp must divide a sequence, and for zigzag so must 2 x cp");
  broken.need(!layout.sequence_parallel || tokens / layout.cp % layout.tp == 0,
              "for sequence_parallel, cp x tp must divide a sequence");
  broken.need(layout.cp == 1 || layout.attention == AttentionKernel::fused,
              "cp above 1 needs fused attention");
  const internal::Moe* moe = work.units.moe();
  broken.need(std::max<std::int64_t>(work.job.model.experts, 1) % layout.ep == 0 &&
                  layout.stage_gpus() % layout.ep == 0,
              "ep must divide the experts and tp x cp x dp");
  broken.need(
      (moe != nullptr || layout.etp == 1) && layout.stage_gpus() / layout.ep % layout.etp == 0,
      "etp needs experts, and ep x etp must divide tp x cp x dp");
  broken.need(layout.tp == 1 || layout.sequence_parallel || (moe == nullptr && !layout.tp_overlap),
              "with tp above 1, experts and tp_overlap need sequence_parallel");
  broken.need(layout.dp % layout.dp_replicate == 0 &&
                  (moe == nullptr || layout.expert_replicas() % layout.dp_replicate == 0),
              "dp_replicate must divide dp, and the replicas of each expert");
}

void check_schedule(const TrainingWork& work, const Pins& pins, const Layout& layout,
                    BrokenRule& broken) {
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.interleave;
  const int micro_batches = work.micro_batches(layout);
  broken.need(chunks <= work.units.layers() + 2,
              "pp x interleave must not exceed the layers, the embedding and the head");
  broken.need(pins.stages().empty() || chunks == std::ssize(pins.stages()),
              "stages must list pp x interleave chunks");
  broken.need(layout.pp > 1 || layout.interleave == 1, "to interleave, pp must be above 1");
  broken.need(layout.pp == 1 || pins.contains("pp") || !work.units.architecture.tied_embeddings ||
                  work.settings.framework.pipelines_tied_embeddings,
              "this framework has no pipeline for tied embeddings, unless you pin pp");
  if (layout.schedule == Schedule::dualpipev) {
    broken.need(layout.interleave == 2 && micro_batches >= 2 * layout.pp,
                "dualpipev needs interleave=2, and 2 x pp micro-batches or more");
  } else {
    // Rounds of unequal size work, but few frameworks can run them.
    broken.need(layout.interleave == 1 || micro_batches % layout.pp == 0 ||
                    (pins.contains("interleave") && pins.contains("pp") && pins.contains("dp") &&
                     pins.contains("micro_batch")),
                "to interleave, pp must divide the micro-batches");
  }
}

}  // namespace twinrank::simulate
