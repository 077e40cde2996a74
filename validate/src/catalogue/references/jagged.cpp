// The reference for the all-to-all of a keyed jagged tensor, as TorchRec has it. A key's "stride"
// is its number of examples, and `lengths` gives each example's number of values.

#include <numeric>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

/// The "lengths", "values" and "weights" of one key on one sender.
using KeyData = Named<std::vector<double>>;

std::vector<KeyData> split_by_key(const Arrays& inputs, std::int64_t key_count) {
  const Array& lengths = inputs.at("lengths");
  std::vector<KeyData> keys(key_count);
  std::int64_t example = 0;
  std::int64_t value = 0;
  for (std::int64_t key = 0; key < key_count; ++key) {
    std::int64_t stride = inputs.contains("stride_per_key")
                              ? inputs.at("stride_per_key").integer_at(key)
                              : inputs.at("batch_size").integer_at(0);
    for (; stride > 0; --stride, ++example) {
      const std::int64_t length = lengths.integer_at(example);
      require(length >= 0, "a length is negative");
      keys[key]["lengths"].push_back(static_cast<double>(length));
      for (const std::int64_t end = value + length; value < end; ++value) {
        keys[key]["values"].push_back(inputs.at("values").number_at(value));
        if (inputs.contains("weights")) {
          keys[key]["weights"].push_back(inputs.at("weights").number_at(value));
        }
      }
    }
  }
  require(example == lengths.shape()[0] && value == inputs.at("values").shape()[0],
          "lengths or values are left over");
  return keys;
}

Expected exact_int64(const Shape& shape, std::vector<double> values) {
  return {.type = {DType::int64, shape}, .values = std::move(values), .may_round = false};
}

void add_batch_sizes(RankTensors inputs, Named<Expected>& outputs) {
  std::vector<double> sizes;
  for (const Arrays& sender : inputs) sizes.push_back(sender.at("batch_size").number_at(0));
  outputs.emplace("stride", exact_int64({}, {std::reduce(sizes.begin(), sizes.end())}));
  outputs.emplace("stride_per_rank", exact_int64({std::ssize(sizes)}, sizes));
}

}  // namespace

Answer jagged_all_to_all(const Request& request) {
  const Parameters& parameters = request.parameters;
  const RankTensors inputs = request.inputs;
  const std::vector<std::int64_t>& splits = parameters.integers("key_splits");
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t stagger = parameters.integer("stagger");
  require(ranks % stagger == 0, "the stagger does not divide the group");
  std::vector<std::vector<KeyData>> sent;
  for (const Arrays& sender : inputs) {
    sent.push_back(split_by_key(sender, std::reduce(splits.begin(), splits.end())));
  }

  Answer answer(ranks);
  for (std::int64_t rank = 0, first_key = 0; rank < ranks; first_key += splits[rank++]) {
    KeyData received;
    std::vector<double> strides;
    // A rank owns `splits[rank]` consecutive keys. It receives them in order, and for each key one
    // piece from every sender. The senders are cut into `stagger` runs, and consecutive slots take
    // a sender from each run in turn: 0, 2, 1, 3 for 4 ranks and a stagger of 2.
    for (std::int64_t piece = 0; piece < splits[rank] * ranks; ++piece) {
      const std::int64_t slot = piece % ranks;
      const std::int64_t sender = (slot % stagger * (ranks / stagger)) + (slot / stagger);
      KeyData& key = sent[sender][first_key + (piece / ranks)];
      strides.push_back(static_cast<double>(key["lengths"].size()));
      for (const auto& [name, values] : key) {
        received[name].insert(received[name].end(), values.begin(), values.end());
      }
    }
    for (const char* name : {"lengths", "values", "weights"}) {
      if (!inputs[rank].contains(name)) continue;
      answer[rank].emplace(
          name, Expected{.type = {inputs[rank].at(name).dtype(), {std::ssize(received[name])}},
                         .values = received[name],
                         .may_round = false});
    }
    if (inputs[rank].contains("stride_per_key")) {
      answer[rank].emplace("stride_per_key_per_rank", exact_int64({splits[rank], ranks}, strides));
    } else {
      add_batch_sizes(inputs, answer[rank]);
    }
  }
  return answer;
}

}  // namespace twinrank::validate::references
