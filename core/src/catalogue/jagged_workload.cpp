// Synthetic inputs for the jagged all-to-all: shapes from settings such as `batch`, random values,
// and the sizes that an estimate assumes. A key is a sparse feature, and a key's stride is its
// number of examples.

#include "jagged_workload.h"

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "entries.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::entries {
namespace {

using internal::Random;
using Counts = std::vector<std::int64_t>;

/// Random counts from 0 to 2 x mean, which add up to exactly mean x their number, so that shapes
/// that depend on the sum are known in advance. Each pair of counts trades a random amount, and a
/// Fisher-Yates shuffle then separates the pairs.
Array generate_counts(Random& random, const TensorType& type, std::int64_t mean) {
  Counts counts(type.shape.elements(), mean);
  for (std::size_t i = 0; i + 1 < counts.size(); i += 2) {
    const std::int64_t moved = random.below(mean + 1);
    counts[i] += moved;
    counts[i + 1] -= moved;
  }
  for (std::int64_t i = std::ssize(counts) - 1; i > 0; --i) {
    std::swap(counts[i], counts[random.below(i + 1)]);
  }
  return Array::from_integers(type, counts);
}

/// Random embedding ids, which the all-to-all only moves.
Array generate_ids(Random& random, const TensorType& type) {
  constexpr std::int64_t kVocabulary = 1'000'000'000;
  Counts ids(type.shape.elements());
  for (std::int64_t& id : ids) id = random.below(kVocabulary);
  return Array::from_integers(type, ids);
}

/// An estimate computes no values, so this supplies the result of each `read` (a copy to the host).
/// Every key is taken to have the mean stride and the mean lengths. jagged_all_to_all.h gives the
/// arrays' layouts. Each array is as long as the group, so it is built once, on first use, and
/// shared by all the ranks that read it.
class ExpectedReads {
 public:
  ExpectedReads(Parameters settings, Counts splits, std::int64_t keys)
      : settings_(std::move(settings)), splits_(std::move(splits)), keys_(keys) {}

  Array read(std::string_view name, int rank) {
    const std::int64_t own_keys = name == "metadata" ? splits_[rank % splits_.size()] : 0;
    const std::scoped_lock lock(mutex_);
    if (arrays_.empty()) require_room();
    std::pair key(std::string(name), own_keys);
    if (const auto known = arrays_.find(key); known != arrays_.end()) return known->second;
    return arrays_.emplace(std::move(key), build(name, own_keys)).first->second;
  }

 private:
  /// The metadata of each distinct split is kept, and the rank that is being recorded has several
  /// lists with an entry for each key, and for each row of its metadata.
  void require_room() const {
    constexpr double kRowBytes = 2 * sizeof(std::int64_t);
    constexpr double kWorkingBytesPerRow = 160;
    constexpr double kWorkingBytesPerKey = 64;
    const std::set<std::int64_t> distinct(splits_.begin(), splits_.end());
    const auto rows_for = [&](std::int64_t own_keys) {
      return static_cast<double>(std::ssize(splits_) * (1 + own_keys));
    };
    double size_bytes = (kWorkingBytesPerRow * rows_for(*distinct.rbegin())) +
                        (kWorkingBytesPerKey * static_cast<double>(keys_));
    for (const std::int64_t own_keys : distinct) size_bytes += kRowBytes * rows_for(own_keys);
    internal::require_memory(
        fmt::format("the sizes of {} keys from each of {} ranks take about", keys_, splits_.size()),
        size_bytes, "use fewer keys, or smaller groups with a larger dp");
  }

  Array build(std::string_view name, std::int64_t own_keys) const {
    const std::int64_t batch = settings_.integer("batch");
    const std::int64_t values = batch * settings_.integer("mean_length");
    if (name == "batch_size") return Array::from_integers({DType::int64, {}}, Counts{batch});
    // The other two reads, "stride_per_key" and "values_per_key", have an entry for each key.
    if (name != "metadata") {
      return Array::from_integers({DType::int64, {keys_}},
                                  Counts(keys_, name == "stride_per_key" ? batch : values));
    }
    // Each sender has a header row (batch size, flags), and a row for each key that this rank owns.
    // A key's row is (stride, number of values). Bit 0 of the flags is variable_stride, and bit 1
    // is weights.
    const std::int64_t flags =
        settings_.integer("variable_stride") + (2 * settings_.integer("weights"));
    Counts table;
    for (std::size_t sender = 0; sender < splits_.size(); ++sender) {
      table.insert(table.end(), {batch, flags});
      for (std::int64_t key = 0; key < own_keys; ++key) table.insert(table.end(), {batch, values});
    }
    return Array::from_integers({DType::int64, {std::ssize(table) / 2, 2}}, table);
  }

  Parameters settings_;
  Counts splits_;
  std::int64_t keys_;
  std::mutex mutex_;
  /// By name, and for the metadata also by the number of keys that the reader owns.
  std::map<std::pair<std::string, std::int64_t>, Array> arrays_;
};

}  // namespace

std::int64_t jagged_keys(const Parameters& parameters, int ranks) {
  constexpr std::int64_t kMaxJaggedKeys = std::int64_t{1} << 24;
  const Counts& splits = parameters.integers("key_splits");
  if (std::ssize(splits) != ranks) {
    internal::refuse(
        "parameter 'key_splits' has {} entries, but a group has {} ranks; give one entry per rank",
        splits.size(), ranks);
  }
  if (const std::int64_t stagger = parameters.integer("stagger"); ranks % stagger != 0) {
    internal::refuse(
        "parameter 'stagger' is {}, which does not divide a group of {} ranks; use a divisor of {}",
        stagger, ranks, ranks);
  }
  std::int64_t keys = 0;
  for (const std::int64_t split : splits) {
    if (split > kMaxJaggedKeys - keys) {
      internal::refuse("parameter 'key_splits' holds {}; use at most {} keys in all", split,
                       kMaxJaggedKeys);
    }
    keys += split;
  }
  return keys;
}

std::vector<Option> jagged_sizes() {
  return {count_option("keys_per_rank", "keys that each rank owns, if key_splits is not set",
                       /*fallback=*/2, /*minimum=*/0),
          count_option("batch", "examples on each rank", /*fallback=*/16, /*minimum=*/0),
          count_option("mean_length", "mean number of values per key and example", /*fallback=*/4,
                       /*minimum=*/0),
          flag_option("weights", "give each value a float32 weight"),
          flag_option("variable_stride", "give each key its own number of examples")};
}

void size_jagged(const Parameters& settings, Workload& workload) {
  const int ranks = group_size(settings, workload.world_size);
  if (!settings.contains("key_splits")) {
    workload.parameters.set("key_splits", Counts(ranks, settings.integer("keys_per_rank")));
  }
  const std::int64_t keys = jagged_keys(workload.parameters, ranks);
  const std::int64_t batch = settings.integer("batch");
  const std::int64_t mean_length = settings.integer("mean_length");
  // Multiplying through Shape checks the product for overflow.
  const Shape values{Shape{keys, batch, mean_length}.elements()};
  TensorTypes types{{"batch_size", {DType::int64, {}}},
                    {"lengths", {DType::int32, {keys * batch}}},
                    {"values", {DType::int64, values}}};
  if (settings.flag("weights")) types.emplace("weights", TensorType{DType::float32, values});
  if (settings.flag("variable_stride")) {
    types.emplace("stride_per_key", TensorType{DType::int64, {keys}});
  }

  workload.input_types = SameOnEveryRank{types};
  workload.host_read = std::bind_front(
      &ExpectedReads::read,
      std::make_shared<ExpectedReads>(settings, workload.parameters.integers("key_splits"), keys));
  workload.draw_inputs = generate_each_input(
      workload, [=](std::uint64_t seed, const std::string& name, const TensorType& type, int rank) {
        Random random(seed, name, rank);
        if (name == "weights") return random.array(type);
        if (name == "values") return generate_ids(random, type);
        // "stride_per_key" has the mean `batch`, and the scalar "batch_size" equals that mean.
        return generate_counts(random, type, name == "lengths" ? mean_length : batch);
      });
}

}  // namespace twinrank::entries
