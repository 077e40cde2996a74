// The MoE's parameters and their checks. The router's are named as in Hugging Face's config.json.

#include "moe_parameters.h"

#include <utility>

#include "entries.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::entries {
namespace {

Option required_count(std::string name, std::string help) {
  Option option = count_option(std::move(name), std::move(help), /*fallback=*/std::nullopt);
  option.required = true;
  return option;
}

void check_expert_count(const Parameters& parameters, int ranks) {
  constexpr std::int64_t kMaxExperts = std::int64_t{1} << 24;
  const std::int64_t experts = parameters.integer("num_experts");
  if (experts > kMaxExperts) {
    internal::refuse("parameter 'num_experts' is {}; use at most {}", experts, kMaxExperts);
  }
  if (experts % ranks != 0) {
    internal::refuse(
        "parameter 'num_experts' is {}, which does not divide among {} ranks; use a multiple of "
        "{}, such as {}{}",
        experts, ranks, ranks, internal::round_up(experts, ranks),
        ranks % experts == 0 ? fmt::format(", or groups of {} ranks, with dp={}", experts,
                                           parameters.integer("dp") * ranks / experts)
                             : "");
  }
  if (parameters.integer("top_k") > experts) {
    internal::refuse("parameter 'top_k' is {}, but there are {} experts; use 1 to {}",
                     parameters.integer("top_k"), experts, experts);
  }
}

void check_group_limit(const MoeConfig& config, std::int64_t experts) {
  if (experts % config.n_group() != 0) {
    internal::refuse(
        "parameter 'n_group' is {}, which does not divide the {} experts; use a divisor of {}",
        config.n_group(), experts, experts);
  }
  const std::int64_t group_experts = experts / config.n_group();
  if (config.top_k() > config.topk_group() * group_experts) {
    internal::refuse(
        "parameter 'top_k' is {}, but topk_group={} of n_group={} allows only {} of the {} "
        "experts; lower top_k, or raise topk_group to {}",
        config.top_k(), config.topk_group(), config.n_group(), config.topk_group() * group_experts,
        experts, internal::divide_up(config.top_k(), group_experts));
  }
}

}  // namespace

std::vector<Option> moe_parameters() {
  return {
      dp_option(),
      required_count("num_experts", "experts in a group; generate and estimate use 2 per rank"),
      required_count("top_k", "experts chosen per token; generate and estimate use 2"),
      choice_option("scoring_func", "how the router's logits become scores",
                    {"softmax", "sigmoid"}),
      flag_option("norm_topk_prob", "divide the chosen experts' scores by their sum"),
      Option{.name = "routed_scaling_factor",
             .kind = Option::Kind::number,
             .help = "multiplies the routing weights, after any renormalising",
             .fallback = 1.0},
      count_option("n_group", "equal groups of experts, for topk_group", /*fallback=*/1),
      count_option("topk_group", "a token chooses only among its best this many groups",
                   /*fallback=*/1),
      choice_option("dispatcher",
                    "deepep sends a token once to each node, and then to each rank, that wants it",
                    {"alltoall", "deepep"}),
      count_option("ranks_per_node",
                   "for deepep: consecutive ranks that share NVLink; the default is 8 where that "
                   "divides the group",
                   /*fallback=*/std::nullopt),
      flag_option("fp8", "run the experts' GEMMs and the dispatch in FP8, with blocks of 128")};
}

void check_moe_parameters(const Parameters& parameters, int ranks) {
  check_expert_count(parameters, ranks);
  const MoeConfig config = moe_config(parameters);
  check_group_limit(config, parameters.integer("num_experts"));
  if (config.dispatcher() == MoeDispatcher::deepep) {
    internal::deepep_node_size(ranks, config.ranks_per_node());
  }
}

MoeConfig moe_config(const Parameters& parameters) {
  const bool is_sigmoid = parameters.text("scoring_func") == "sigmoid";
  const bool is_deepep = parameters.text("dispatcher") == "deepep";
  return MoeConfig(parameters.integer("top_k"))
      .scoring_func(is_sigmoid ? ScoringFunc::sigmoid : ScoringFunc::softmax)
      .norm_topk_prob(parameters.flag("norm_topk_prob"))
      .routed_scaling_factor(static_cast<float>(parameters.number("routed_scaling_factor")))
      .group_limit(parameters.integer("n_group"), parameters.integer("topk_group"))
      .dispatcher(is_deepep ? MoeDispatcher::deepep : MoeDispatcher::alltoall)
      .fp8(parameters.flag("fp8"))
      .ranks_per_node(parameters.integer_or("ranks_per_node", 0));
}

}  // namespace twinrank::entries
