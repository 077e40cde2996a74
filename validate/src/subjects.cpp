#include <functional>

#include "draws/draws.h"
#include "references/references.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {
namespace {

using Draw = Problem (*)(Choices&);

Subject by_copy(Draw draw, references::GroupReference reference) {
  return {.draw = draw, .reference = std::bind_front(references::for_each_copy, reference)};
}

Subject x_to_y(Draw draw, references::GroupReference reference) {
  Subject subject = by_copy(draw, reference);
  subject.draw = std::bind_front(draws::with_grad_y, draw, subject.reference);
  return subject;
}

Named<Subject> subjects() {
  namespace r = references;
  return {
      {"ring-attention-forward", by_copy(draws::ring_attention_forward, r::ring_attention_forward)},
      {"ring-attention-backward",
       {.draw = draws::ring_attention_backward, .reference = r::ring_attention_backward}},
      {"ulysses-attention", by_copy(draws::ulysses_attention, r::ulysses_attention)},
      {"moe", by_copy(draws::moe, r::moe)},
      {"jagged-all-to-all", by_copy(draws::jagged_all_to_all, r::jagged_all_to_all)},
      {"causal-conv1d", by_copy(draws::causal_conv1d, r::causal_conv1d)},
      {"all-gather-linear", by_copy(draws::all_gather_linear, r::all_gather_linear)},
      {"shard-parameters", by_copy(draws::any_tensor, r::shard_parameters)},
      {"all-gather", x_to_y(draws::any_tensor, r::all_gather)},
      {"reduce-scatter", x_to_y(draws::reduce_scatter, r::reduce_scatter)},
      {"all-reduce", x_to_y(draws::any_tensor, r::all_reduce)},
      {"all-to-all", x_to_y(draws::all_to_all, r::all_to_all)},
      {"split-sequence", x_to_y(draws::split_sequence, r::split_sequence)},
      {"gather-sequence", x_to_y(draws::gather_sequence, r::gather_sequence)},
      {"split-from-second-dim", x_to_y(draws::split_from_second_dim, r::split_from_second_dim)},
      {"gather-from-second-dim", x_to_y(draws::gather_from_second_dim, r::gather_from_second_dim)}};
}

}  // namespace

Answer references::for_each_copy(GroupReference reference, const Problem& problem) {
  const std::size_t ranks = problem.inputs.size() / problem.parameters.integer("dp");
  Answer answer;
  for (std::size_t first = 0; first < problem.inputs.size(); first += ranks) {
    for (Named<Expected>& rank :
         reference(problem.parameters, std::span(problem.inputs).subspan(first, ranks))) {
      answer.push_back(std::move(rank));
    }
  }
  return answer;
}

Subject catalogue_subject(std::string_view name) {
  const Algorithm& algorithm = find_algorithm(name);
  Subject subject = subjects().at(algorithm.name);
  subject.algorithm = algorithm;
  return subject;
}

}  // namespace twinrank::validate
