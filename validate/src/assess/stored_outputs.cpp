#include "assess/stored_outputs.h"

#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

using internal::refuse;

/// How long these are is part of the result.
bool is_jagged(const data::Fixture& fixture, std::string_view name) {
  return fixture.algorithm == "jagged-all-to-all" && !name.starts_with("stride");
}

}  // namespace

void refuse_output_type(int rank, const std::string& name, const TensorType& stored,
                        const TensorType& computed) {
  refuse("rank {}: output '{}' is {}, but these inputs give {}; {}", rank, name, stored, computed,
         stored.shape == computed.shape ? "store it in that type"
                                        : "store it in that shape, or correct the parameters");
}

void require_like_outputs(const data::Fixture& fixture, const std::vector<Arrays>& computed) {
  if (fixture.outputs.size() != computed.size()) {
    refuse("there are inputs for {} ranks and outputs for {}; give both for every rank",
           computed.size(), fixture.outputs.size());
  }
  const std::set<std::string> stored = tensor_names(fixture.outputs);
  const std::set<std::string> known = tensor_names(computed);
  for (int rank = 0; rank < std::ssize(computed); ++rank) {
    for (const std::string& name : stored) {
      const bool is_stored = fixture.outputs[rank].contains(name);
      if (is_stored != computed[rank].contains(name)) {
        if (!is_stored)
          refuse("rank {}: output '{}' is missing, though other ranks have it; add it", rank, name);
        refuse("rank {}: these inputs give no output {}; {}", rank, internal::in_quotes(name),
               known.contains(name)
                   ? "remove it"
                   : internal::suggest(name, std::vector(known.begin(), known.end())));
      }
      if (!is_stored) continue;
      const TensorType& theirs = fixture.outputs[rank].at(name).type();
      const TensorType& ours = computed[rank].at(name).type();
      const bool fits =
          is_jagged(fixture, name) ? theirs.shape.axes() == 1 : theirs.shape == ours.shape;
      if (!fits || is_integer(theirs.dtype) != is_integer(ours.dtype))
        refuse_output_type(rank, name, theirs, ours);
    }
  }
}

}  // namespace twinrank::validate
