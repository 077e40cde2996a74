#pragma once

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

/// What one run computes from.
struct Problem {
  Parameters parameters;
  /// One entry a rank.
  std::vector<Arrays> inputs;
  Arithmetic arithmetic = Arithmetic::portable;

  int world_size() const { return static_cast<int>(inputs.size()); }
};

/// For `Workload::input_types`. It is known not to depend on the rank, so a large world's are
/// made and checked once.
struct SameOnEveryRank {
  TensorTypes operator()(int /*rank*/) const { return types; }

  TensorTypes types;
};

/// Every rank's input types.
class WorldTypes {
 public:
  explicit WorldTypes(std::vector<TensorTypes> each)
      : size_(static_cast<int>(each.size())), listed_(std::move(each)) {}
  WorldTypes(int world_size, const SameOnEveryRank& all) : size_(world_size), listed_{all.types} {}

  int size() const { return size_; }
  const TensorTypes& operator[](int rank) const { return listed_[std::min(rank, listed() - 1)]; }
  /// Ranks from this on are known to have the types of the one before.
  int listed() const { return static_cast<int>(listed_.size()); }

 private:
  int size_;
  std::vector<TensorTypes> listed_;
};

/// A problem known by its sizes: enough to predict its time, or to draw its values.
struct Workload {
  int world_size = 1;
  Parameters parameters;
  std::function<TensorTypes(int rank)> input_types;
  /// Stands in for `read` when there are no values. Descriptions that never read need none.
  std::function<Array(std::string_view name, int rank)> host_read;
  /// Draws every rank's inputs. The back end computes those that follow from others.
  /// The default is values of mean 0 and variance 1.
  std::function<std::vector<Arrays>(std::uint64_t seed, const Backend& backend)> draw_inputs;
};

/// A description, with what is needed to run it on users' input. Only `describe` is required.
struct Algorithm {
  std::string name;
  std::string summary;
  std::vector<Option> parameters;
  /// What `make_workload` takes beside the parameters.
  std::vector<Option> sizes;

  /// What one rank does. It names no back end, and depends on nothing but its arguments and reads,
  /// since an estimate runs it once for all ranks that it cannot tell apart.
  std::function<Tensors(const Rank& rank, const Parameters& parameters, const Tensors& inputs)>
      describe;
  /// Throws InputError, before anything runs, for inputs that `describe` cannot take.
  std::function<void(const Parameters& parameters, const WorldTypes& inputs)> check;
  /// Given resolved parameters and sizes together. It sets the workload's functions, and any
  /// required parameter that it can choose.
  std::function<void(const Parameters& settings, Workload& workload)> size;
  /// Like `check`, and after it, for inputs' values, such as lengths and offsets.
  std::function<void(const Parameters& parameters, std::span<const Arrays> inputs)> check_values;

  /// Every tensor that it can take or give. If it lists its inputs, any other is refused.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// Checks a problem, and returns its parameters with the defaults added. Throws InputError.
Parameters check_problem(const Algorithm& algorithm, const Problem& problem);
Parameters check_workload(const Algorithm& algorithm, const Workload& workload);

/// `settings` holds parameters and sizes, as `--set` does. Throws InputError.
Workload make_workload(const Algorithm& algorithm, int world_size, const Parameters& settings);

/// Inputs that depend on the workload and the seed alone, whatever the machine.
Problem generate(const Workload& workload, std::uint64_t seed, const Backend& backend);

}  // namespace twinrank
