// The catalogue entry of the all-to-all of TorchRec's KeyedJaggedTensor: what one rank runs, and
// the checks of its inputs. A key is a sparse feature, and a key's stride is its number of
// examples. jagged_workload.cpp has the entry's sizes and generators.

#include <numeric>

#include "entries.h"
#include "jagged_workload.h"
#include "twinrank/core/algorithms/jagged_all_to_all.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank::entries {
namespace {

using internal::refuse;
using Counts = std::vector<std::int64_t>;

Tensors describe_jagged(const Rank& rank, const Parameters& parameters, const Tensors& in) {
  const Group group = mesh_with_dp("mp", rank, parameters).along("mp");
  JaggedLayout layout{.key_splits = parameters.integers("key_splits"),
                      .stagger = parameters.integer("stagger"),
                      .variable_stride = in.contains("stride_per_key")};
  // The strides are input tensors, but they decide shapes, so they are read to the host.
  if (layout.variable_stride) {
    layout.stride_per_key = read(in.at("stride_per_key"), "stride_per_key").integers();
  } else {
    layout.batch_size = read(in.at("batch_size"), "batch_size").integer_at(0);
  }
  const JaggedResult result = jagged_all_to_all(
      rank, group, {in.at("lengths"), in.at("values"), find_tensor(in, "weights")}, layout);

  Tensors outputs{{"lengths", result.batch.lengths}, {"values", result.batch.values}};
  if (result.batch.weights) outputs.emplace("weights", result.batch.weights);
  const auto add_output = [&](const char* name, const Shape& shape, const Counts& values) {
    outputs.emplace(name, rank.upload(Array::from_integers({DType::int64, shape}, values)));
  };
  if (layout.variable_stride) {
    const Counts& strides = result.stride_per_key_per_rank;
    add_output("stride_per_key_per_rank", {std::ssize(strides) / group.size(), group.size()},
               strides);
  } else {
    add_output("stride_per_rank", {group.size()}, result.stride_per_rank);
    add_output("stride", Shape{},
               {std::reduce(result.stride_per_rank.begin(), result.stride_per_rank.end())});
  }
  return outputs;
}

void check_batch(InputCheck& check, std::int64_t keys) {
  // Each rank has its own number of examples and of values.
  check.forget_size("examples");
  check.forget_size("values");
  check.set_size("keys", keys, "in parameter 'key_splits'");
  check.integers("batch_size", /*axes=*/{});
  check.integers("lengths", {"examples"});
  check.same_dtype("lengths");
  check.shape("values", {"values"});
  check.same_dtype("values");
  if (check.all_have("weights")) {
    check.shape("weights", {"values"});
    check.same_dtype("weights");
  }
  if (check.all_have("stride_per_key")) check.integers("stride_per_key", {"keys"});
}

void check_jagged(const Parameters& parameters, const WorldTypes& inputs) {
  const std::int64_t keys = jagged_keys(parameters, group_size(parameters, std::ssize(inputs)));
  check_each_group(parameters, inputs, [&](InputCheck& check) { check_batch(check, keys); });
}

/// The sum of an input's elements. Throws InputError for a negative element, and before the sum
/// could overflow.
std::int64_t total_of(const Arrays& inputs, const char* name, int rank) {
  const Counts counts = inputs.at(name).integers();
  std::int64_t total = 0;
  for (std::int64_t i = 0; i < std::ssize(counts); ++i) {
    const std::int64_t count = counts[i];
    if (count < 0 || count > Shape::kMaxElements - total) {
      refuse(
          "rank {}: input '{}' holds {} at index {}, which is {}; give counts of 0 or more that "
          "sum to at most 2^52",
          rank, name, count, i, count < 0 ? "negative" : "more than any tensor has");
    }
    total += count;
  }
  return total;
}

/// Checks that the keys' strides add up to the length of `lengths`.
void check_examples(const Arrays& inputs, std::int64_t keys, int rank) {
  const std::int64_t examples = inputs.at("lengths").shape()[0];
  const std::int64_t batch_size = total_of(inputs, "batch_size", rank);
  if (inputs.contains("stride_per_key")) {
    if (const std::int64_t strides = total_of(inputs, "stride_per_key", rank);
        strides != examples) {
      refuse(
          "rank {}: input 'stride_per_key' sums to {}, but 'lengths' has {} elements; make them "
          "agree",
          rank, strides, examples);
    }
    return;
  }
  // This tests examples == keys x batch_size by division, because the product could overflow.
  const bool matches =
      keys == 0 ? examples == 0 : examples % keys == 0 && examples / keys == batch_size;
  if (!matches) {
    refuse(
        "rank {}: input 'lengths' has {} elements, not {} keys x a batch_size of {}; make them "
        "agree",
        rank, examples, keys, batch_size);
  }
}

void check_jagged_values(const Parameters& parameters, std::span<const Arrays> inputs) {
  const std::int64_t keys = jagged_keys(parameters, group_size(parameters, std::ssize(inputs)));
  for (int rank = 0; rank < std::ssize(inputs); ++rank) {
    check_examples(inputs[rank], keys, rank);
    const std::int64_t total = total_of(inputs[rank], "lengths", rank);
    const std::int64_t values = inputs[rank].at("values").shape()[0];
    if (total != values) {
      refuse("rank {}: input 'lengths' sums to {}, but 'values' has {} elements; make them agree",
             rank, total, values);
    }
  }
}

}  // namespace

Algorithm jagged_all_to_all() {
  return {
      .name = "jagged-all-to-all",
      .summary = "Sends each key of a jagged batch to its owner: lengths, values, weights",
      .parameters =
          {dp_option(),
           Option{
               .name = "key_splits",
               .kind = Option::Kind::integers,
               .help = "keys that each rank owns; generate and estimate default to keys_per_rank",
               .required = true,
               .minimum = 0},
           count_option("stagger", "interleaves the senders from this many blocks of ranks",
                        /*fallback=*/1)},
      .sizes = jagged_sizes(),
      .describe = describe_jagged,
      .check = check_jagged,
      .size = size_jagged,
      .check_values = check_jagged_values,
      .inputs = {"batch_size", "lengths", "values", "weights", "stride_per_key"},
      .outputs = {"lengths", "values", "weights", "stride", "stride_per_rank",
                  "stride_per_key_per_rank"}};
}

}  // namespace twinrank::entries
