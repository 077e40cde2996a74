// Proposes the alternatives to an attention problem. Leaving a declared feature out needs no
// evidence. The value of a feature that was not declared is inferred from the code's `out`.

#include "catalogue/hints/attention.h"

#include <algorithm>
#include <utility>

#include "catalogue/hints/attention_logits.h"
#include "catalogue/hints/attention_masks.h"

namespace twinrank::validate::hints {
namespace {

/// Some libraries count the query itself in the window, and others do not.
std::vector<Problem> windows_off_by_one(const Evidence& evidence) {
  const Problem& problem = evidence.problem;
  const std::int64_t window = problem.parameters.integer("sliding_window");
  if (window == 0 || window >= Shape::kMaxElements) return {};
  return {with_settings(problem, {{"sliding_window", window + 1}}),
          with_settings(problem, {{"sliding_window", window - 1}})};
}

/// The parameters that one replica's rows suggest, each as an alternative of its own.
std::vector<Problem> with_inferred_parameters(const Problem& problem, AttentionRows& rows) {
  const std::vector<QueryRow> sample = rows.sample(/*first_head=*/0, rows.heads());
  std::vector<Problem> alternatives;
  const auto propose = [&](const char* name, const auto& value) {
    if (value) alternatives.push_back(with_settings(problem, {{name, *value}}));
  };
  propose("sliding_window", infer_window(rows, sample));
  propose("softcap", fit_softcap(rows, sample));
  propose("softmax_scale", fit_softmax_scale(rows, sample));
  return alternatives;
}

/// Gives an input to every rank of one replica.
void set_input_of_replica(Problem& problem, int replica, const char* name, const Array& array) {
  const auto size = static_cast<int>(problem.world_size() / problem.parameters.integer("dp"));
  for (int rank = replica * size; rank < (replica + 1) * size; ++rank) {
    problem.inputs[rank].insert_or_assign(name, array);
  }
}

/// Replaces one replica's documents, if its rows show others than the declared ones. Returns
/// whether the rows show more than one document.
bool set_inferred_documents(Problem& problem, int replica, AttentionRows& rows) {
  const std::optional<std::vector<std::int64_t>> boundaries = infer_documents(rows);
  if (!boundaries) return false;
  if (*boundaries != rows.mask().boundaries) {
    set_input_of_replica(
        problem, replica, "cu_seqlens",
        Array::from_integers({DType::int64, {std::ssize(*boundaries)}}, *boundaries));
  }
  return boundaries->size() > 2;
}

/// Parameters are the same for all replicas, whereas each replica has its own inputs.
std::vector<Problem> inferred_from_out(const Evidence& evidence) {
  if (!AttentionRows::are_in(evidence)) return {};
  std::vector<Problem> alternatives;
  Problem with_documents = evidence.problem;
  Problem with_sinks = evidence.problem;
  bool shows_documents = false;
  for (int replica = 0; replica < evidence.problem.parameters.integer("dp"); ++replica) {
    AttentionRows rows(evidence, replica);
    if (alternatives.empty()) alternatives = with_inferred_parameters(evidence.problem, rows);
    shows_documents |= set_inferred_documents(with_documents, replica, rows);
    if (const std::optional<std::vector<float>> sinks = fit_sinks(rows)) {
      set_input_of_replica(with_sinks, replica, "sinks",
                           Array::from_floats({DType::float32, {rows.heads()}}, *sinks));
    }
  }
  if (shows_documents) alternatives.push_back(std::move(with_documents));
  alternatives.push_back(std::move(with_sinks));
  return alternatives;
}

}  // namespace

std::vector<Proposer> attention_alternatives(bool is_ring) {
  std::vector<Proposer> proposers = {toggles("causal"),     sets({{"sliding_window", 0}}),
                                     omits({"cu_seqlens"}), sets({{"softcap", 0.0}}),
                                     omits({"sinks"}),      windows_off_by_one};
  if (is_ring) proposers.push_back(chooses("layout", {"contiguous", "zigzag"}));
  proposers.emplace_back(inferred_from_out);
  return proposers;
}

}  // namespace twinrank::validate::hints
