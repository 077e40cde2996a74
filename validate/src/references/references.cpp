#include "references/references.h"

namespace twinrank::validate::references {

Answer for_each_copy(GroupReference reference, const Question& question) {
  const std::size_t ranks = question.inputs.size() / question.parameters.integer("dp");
  Answer answer;
  for (std::size_t first = 0; first < question.inputs.size(); first += ranks) {
    Question copy = question;
    copy.inputs = question.inputs.subspan(first, ranks);
    if (!question.claimed.empty()) copy.claimed = question.claimed.subspan(first, ranks);
    copy.first_rank = static_cast<int>(first);
    for (Named<Expected>& rank : reference(copy)) answer.push_back(std::move(rank));
  }
  return answer;
}

Answer answer_for(std::string_view algorithm, const Question& question) {
  if (algorithm == "ring-attention-backward") return ring_attention_backward(question);
  const Named<GroupReference> references = {{"ring-attention-forward", ring_attention_forward},
                                            {"ulysses-attention", ulysses_attention},
                                            {"moe", moe},
                                            {"jagged-all-to-all", jagged_all_to_all},
                                            {"causal-conv1d", causal_conv1d},
                                            {"all-gather-linear", all_gather_linear},
                                            {"shard-parameters", shard_parameters},
                                            {"all-gather", all_gather},
                                            {"reduce-scatter", reduce_scatter},
                                            {"all-reduce", all_reduce},
                                            {"all-to-all", all_to_all},
                                            {"split-sequence", split_sequence},
                                            {"gather-sequence", gather_sequence},
                                            {"split-from-second-dim", split_from_second_dim},
                                            {"gather-from-second-dim", gather_from_second_dim}};
  return for_each_copy(references.at(std::string(algorithm)), question);
}

}  // namespace twinrank::validate::references
