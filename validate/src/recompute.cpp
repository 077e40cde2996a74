#include "twinrank/validate/recompute.h"

#include <set>

#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

using internal::refuse;

/// A tensor that only one side has is a flaw in the file, and no evidence about the results.
void require_both_sides(const Difference& difference, const std::set<std::string>& computed) {
  if (!difference.left_type) {
    refuse(
        "rank {0}: output '{1}' is missing, though other ranks have it; add it as "
        "/ranks/{0}/outputs/{1}",
        difference.rank, difference.name);
  }
  if (!difference.right_type) {
    refuse("rank {}: these inputs give no output {}; {}", difference.rank,
           internal::in_quotes(difference.name),
           computed.contains(difference.name)
               ? "remove it"
               : internal::suggest(difference.name, std::vector(computed.begin(), computed.end())));
  }
}

}  // namespace

Verdict recompute(const data::Fixture& fixture, const Backend& backend) {
  const Algorithm& algorithm = find_algorithm(fixture.algorithm);
  const std::set<std::string> stored = tensor_names(fixture.outputs);
  if (stored.empty()) {
    refuse("it has no outputs to validate; `twinrank run FILE -o FILE` adds them");
  }
  if (!fixture.arithmetic.empty() && fixture.arithmetic != kPortableArithmetic) {
    refuse("its arithmetic is {}, and this twinrank has only '{}'; upgrade twinrank",
           internal::in_quotes(fixture.arithmetic), kPortableArithmetic);
  }

  std::vector<Arrays> outputs = backend.run(algorithm, fixture.problem).outputs;
  const std::set<std::string> computed = tensor_names(outputs);
  Verdict verdict;
  for (const std::string& name : computed) {
    (stored.contains(name) ? verdict.checked : verdict.skipped).push_back(name);
  }
  for (Arrays& arrays : outputs) {
    for (const std::string& name : verdict.skipped) arrays.erase(name);
  }
  verdict.differences = compare(fixture.outputs, outputs);
  for (const Difference& difference : verdict.differences) require_both_sides(difference, computed);
  return verdict;
}

}  // namespace twinrank::validate
