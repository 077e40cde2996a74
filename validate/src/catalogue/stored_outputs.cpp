// Checks the names, shapes and types of the outputs "stored" in a fixture file against the outputs
// that twinrank "computed" from the same inputs.

#include "catalogue/stored_outputs.h"

#include <set>

#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

using internal::refuse;

[[noreturn]] void refuse_output_type(int rank, const std::string& name, const TensorType& stored,
                                     const TensorType& computed) {
  refuse("rank {}: output '{}' is {}, but these inputs give {}; {}", rank, name, stored, computed,
         stored.shape == computed.shape
             ? "store it in that type"
             : "if your code gave that shape, the code may be at fault; otherwise store it in that "
               "shape, or set the parameters that your code used");
}

/// A jagged output, whose length depends on the data, may have any length. A floating output may
/// have any floating type.
bool is_storable_as(const OutputRecord& output, const TensorType& stored,
                    const TensorType& computed) {
  const bool shape_fits = output.role == OutputRecord::Role::jagged_data
                              ? stored.shape.axes() == 1
                              : stored.shape == computed.shape;
  return shape_fits && is_integer(stored.dtype) == is_integer(computed.dtype);
}

/// What to do about a stored output that is not computed on its rank. `known` are those computed on
/// any rank.
std::string remedy_for_extra_output(const AlgorithmRecord& record, const std::string& name,
                                    const std::set<std::string>& known, const Arrays& inputs) {
  if (known.contains(name)) return "remove it";
  for (const std::string& input : find_algorithm(record.name).inputs) {
    if (name == "grad_" + input && !inputs.contains(input)) {
      return fmt::format("add the input '{}', or remove its gradient", input);
    }
  }
  return internal::suggest(name, std::vector(known.begin(), known.end()));
}

}  // namespace

std::vector<TensorTypes> types_among(const std::vector<Arrays>& ranks) {
  std::vector<TensorTypes> types(ranks.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& [name, array] : ranks[rank]) types[rank].emplace(name, array.type());
  }
  return types;
}

std::set<std::string> names_among(const std::vector<TensorTypes>& ranks) {
  std::set<std::string> names;
  for (const TensorTypes& rank : ranks) {
    for (const auto& [name, type] : rank) names.insert(name);
  }
  return names;
}

void require_matching_outputs(const AlgorithmRecord& record, const std::vector<Arrays>& inputs,
                              const std::vector<Arrays>& stored,
                              const std::vector<TensorTypes>& computed) {
  if (stored.size() != computed.size()) {
    refuse("there are inputs for {} ranks and outputs for {}; give both for every rank",
           computed.size(), stored.size());
  }
  const std::set<std::string> stored_names = tensor_names(stored);
  const std::set<std::string> known = names_among(computed);
  for (int rank = 0; rank < std::ssize(computed); ++rank) {
    for (const std::string& name : stored_names) {
      const bool is_stored = stored[rank].contains(name);
      const bool is_computed = computed[rank].contains(name);
      if (is_computed && !is_stored) {
        refuse("rank {}: output '{}' is missing, though other ranks have it; add it", rank, name);
      }
      if (is_stored && !is_computed) {
        refuse("rank {}: these inputs give no output {}; {}", rank, internal::in_quotes(name),
               remedy_for_extra_output(record, name, known, inputs[rank]));
      }
      if (!is_stored) continue;
      const TensorType& stored_type = stored[rank].at(name).type();
      const TensorType& computed_type = computed[rank].at(name);
      if (!is_storable_as(record.output(name), stored_type, computed_type)) {
        refuse_output_type(rank, name, stored_type, computed_type);
      }
    }
  }
}

void require_exact_outputs_keep_type(const std::string& name, std::span<const Array> stored,
                                     std::span<const Expected> expected) {
  for (int rank = 0; rank < std::ssize(stored); ++rank) {
    const DType dtype = expected[rank].type.dtype;
    if (!expected[rank].may_round && stored[rank].dtype() != dtype) {
      refuse_output_type(rank, name, stored[rank].type(), {dtype, stored[rank].shape()});
    }
  }
}

}  // namespace twinrank::validate
