#pragma once

// An Algorithm wraps a description, which is the function that one rank runs. A back end runs an
// Algorithm on a Problem, which has tensor values. An estimate, which predicts time and memory,
// needs only a Workload, which has shapes.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/array.h"
#include "twinrank/core/error.h"
#include "twinrank/core/parameters.h"
#include "twinrank/core/rank.h"

namespace twinrank {

class Backend;

constexpr int kMaxWorldSize = 1 << 20;

/// The inputs of one run, with their values.
struct Problem {
  Parameters parameters;
  /// The input tensors of each rank, by name. The length of this list is the world size.
  std::vector<Arrays> inputs;
  Arithmetic arithmetic = Arithmetic::portable;

  int world_size() const { return static_cast<int>(inputs.size()); }
};

/// Assign this to `Workload::input_types` when all ranks have the same input types. twinrank
/// recognises the type, and then checks one rank's inputs instead of every rank's.
struct SameOnEveryRank {
  TensorTypes operator()(int /*rank*/) const { return types; }

  TensorTypes types;
};

/// The input types of every rank, as `Algorithm::check` receives them.
class WorldTypes {
 public:
  explicit WorldTypes(std::vector<TensorTypes> each)
      : size_(static_cast<int>(each.size())), listed_(std::move(each)) {}
  WorldTypes(int world_size, const SameOnEveryRank& all) : size_(world_size), listed_{all.types} {}

  int size() const { return size_; }
  const TensorTypes& operator[](int rank) const { return listed_[std::min(rank, listed() - 1)]; }
  /// How many ranks' types are stored. All later ranks have the types of the last stored rank, so
  /// a check only needs to loop over ranks [0, listed()).
  int listed() const { return static_cast<int>(listed_.size()); }

 private:
  int size_;
  std::vector<TensorTypes> listed_;
};

/// A problem given by shapes instead of values. That is enough to predict its time and memory, or
/// to `generate` random inputs for it.
struct Workload {
  int world_size = 1;
  Parameters parameters;
  std::function<TensorTypes(int rank)> input_types;
  /// Supplies the result of `read(tensor, name)` during an estimate, which computes no values.
  /// A description that never calls `read` can leave this empty.
  std::function<Array(std::string_view name, int rank)> host_read;
  /// Generates random inputs for every rank. `backend` is there for inputs that must be computed
  /// from other inputs, such as a forward pass's results. If this is empty, `generate` fills each
  /// input with values of mean 0 and variance 1.
  std::function<std::vector<Arrays>(std::uint64_t seed, const Backend& backend)> draw_inputs;
};

/// A description, together with the functions that check and size its inputs. Only `describe` is
/// required.
struct Algorithm {
  std::string name;
  std::string summary;
  std::vector<Option> parameters;
  /// Settings that only choose input shapes, such as a sequence length. `make_workload` accepts
  /// these in addition to the parameters; `describe` never sees them.
  std::vector<Option> sizes;

  /// The description: given one rank's inputs, it queues that rank's operations and returns the
  /// rank's outputs. It must depend only on its arguments and on what it gets from `read`, because
  /// an estimate runs it once for each set of ranks that behave alike.
  std::function<Tensors(const Rank& rank, const Parameters& parameters, const Tensors& inputs)>
      describe;
  /// Called before any rank runs. Throws InputError for input types that `describe` cannot take.
  std::function<void(const Parameters& parameters, const WorldTypes& inputs)> check;
  /// Called by `make_workload`, with the parameters and sizes together in `settings`, defaults
  /// included. It fills in the workload's functions, and may choose values for required parameters.
  std::function<void(const Parameters& settings, Workload& workload)> size;
  /// Called after `check` when there are values. Throws InputError for values that `describe`
  /// cannot take, such as negative lengths or unordered offsets.
  std::function<void(const Parameters& parameters, std::span<const Arrays> inputs)> check_values;

  /// The names of all tensors that the algorithm can take and return, optional ones included.
  /// If `inputs` is not empty, an input with any other name is refused.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// Runs the algorithm's checks, and returns the parameters with defaults added. Both functions
/// throw InputError.
Parameters check_problem(const Algorithm& algorithm, const Problem& problem);
Parameters check_workload(const Algorithm& algorithm, const Workload& workload);

/// Builds a workload from `settings`, which holds both parameters and sizes, as the command's
/// `--set` flag does. Throws InputError for an unknown setting or for sizes that do not fit.
Workload make_workload(const Algorithm& algorithm, int world_size, const Parameters& settings);

/// Generates random inputs. The same workload and seed give the same bits on every machine.
/// Throws ResourceError if the inputs would not fit in memory.
Problem generate(const Workload& workload, std::uint64_t seed, const Backend& backend);

}  // namespace twinrank
