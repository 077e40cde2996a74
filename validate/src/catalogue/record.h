#pragma once

// Everything that validation knows about an algorithm in the catalogue (the built-in algorithms) is
// in that algorithm's record. No other code in validate/ looks at the name of an algorithm or of an
// output.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "catalogue/hints/search.h"
#include "catalogue/references/request.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {

/// The axis of an output that counts tokens.
struct TokenAxis {
  /// Which tokens one rank holds along the axis.
  enum class Holds : std::uint8_t {
    /// One contiguous chunk of the sequence.
    contiguous_shard,
    /// Two chunks of the sequence, as in ring attention's zigzag layout.
    zigzag_shard,
    /// The whole sequence, gathered from one chunk on each rank of the group.
    gathered_sequence,
    /// Tokens that are computed independently, so that shard boundaries mean nothing.
    independent_tokens
  };

  /// A negative axis counts from the end.
  std::int64_t axis = 0;
  Holds holds = Holds::contiguous_shard;
};

struct OutputRecord {
  enum class Role : std::uint8_t {
    activation,
    activation_gradient,
    weight_gradient,
    /// One rank's share of a replicated weight's gradient. Code may divide the gradient among a
    /// group's ranks in any way, so only the sum over the group is judged.
    weight_gradient_share,
    /// A vector whose length depends on the data, so that a wrong length is a wrong result.
    jagged_data,
    /// Counts that describe the other outputs.
    metadata
  };

  std::string name;
  Role role = Role::activation;
  /// Gives the output's token axis in a problem. Null if the output never has a token axis.
  std::function<std::optional<TokenAxis>(const Problem& problem)> token_axis;
  /// Whether this is a weight's gradient that adds up the contributions of a whole group. A loss
  /// that is a mean over the ranks divides it by the group's size.
  bool sums_over_group = false;
};

struct AlgorithmRecord {
  /// The name in core's catalogue.
  std::string name;
  /// The float64 reference, for the whole world.
  std::function<Answer(const references::Request& request)> reference;
  /// Generates the small, awkward problems of a sweep.
  std::function<Problem(Choices& choices)> generate;
  /// Every output that the algorithm can give.
  std::vector<OutputRecord> outputs;
  /// Rounding places outside the default that some implementations of this algorithm have. They
  /// are tried as explanations of an error that looks like noise.
  std::vector<Rounding::Place> optional_rounding;
  /// Describes a convention in which other implementations often differ, given one rank's inputs.
  /// The text follows a wrong verdict. Null if there is no such convention.
  std::function<std::string(const Arrays& inputs)> convention;
  /// The changes to a problem that are tried as explanations of a wrong verdict. Each must change
  /// the mathematics, and not only the order of sums. Of two that fit equally, the earlier is
  /// named.
  std::vector<hints::Proposer> alternatives;
  /// If not null, this finds the hint in place of the search over `alternatives`.
  std::function<std::optional<hints::Hint>(const hints::WrongOutputs&, const Assessment&)> explain;
  /// Whether the reference can compute only `Request::rows`, as attention's can.
  bool samples_rows = false;

  /// Throws InputError for an unknown name.
  const OutputRecord& output(std::string_view output_name) const;
  bool is_share(std::string_view output_name) const {
    return output(output_name).role == OutputRecord::Role::weight_gradient_share;
  }
  /// The judge's layout for an output. The problem's parameters must include their defaults.
  OutputLayout layout(std::string_view output_name, const Problem& problem) const;
};

std::span<const AlgorithmRecord> algorithm_records();

/// Throws InputError for a name that is not in the catalogue.
const AlgorithmRecord& find_record(std::string_view algorithm);

}  // namespace twinrank::validate
