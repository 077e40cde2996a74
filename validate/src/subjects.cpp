#include <functional>

#include "draws/draws.h"
#include "references/references.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {

Subject catalogue_subject(std::string_view name) {
  using Draw = Problem (*)(Choices&);
  const Named<Draw> whole = {{"ring-attention-forward", draws::ring_attention_forward},
                             {"ring-attention-backward", draws::ring_attention_backward},
                             {"ulysses-attention", draws::ulysses_attention},
                             {"moe", draws::moe},
                             {"jagged-all-to-all", draws::jagged_all_to_all},
                             {"causal-conv1d", draws::causal_conv1d},
                             {"all-gather-linear", draws::all_gather_linear},
                             {"shard-parameters", draws::any_tensor}};
  const Named<Draw> without_grad_y = {{"all-gather", draws::any_tensor},
                                      {"reduce-scatter", draws::reduce_scatter},
                                      {"all-reduce", draws::any_tensor},
                                      {"all-to-all", draws::all_to_all},
                                      {"split-sequence", draws::split_sequence},
                                      {"gather-sequence", draws::gather_sequence},
                                      {"split-from-second-dim", draws::split_from_second_dim},
                                      {"gather-from-second-dim", draws::gather_from_second_dim}};

  Subject subject{find_algorithm(name)};
  const std::string& known = subject.algorithm.name;
  subject.reference = [known](const Problem& problem) {
    return references::answer_for(known, {problem.parameters, problem.inputs});
  };
  if (whole.contains(known)) {
    subject.draw = whole.at(known);
  } else {
    subject.draw = std::bind_front(draws::with_grad_y, without_grad_y.at(known), subject.reference);
  }
  return subject;
}

}  // namespace twinrank::validate
