#include <numeric>

#include "references/references.h"

namespace twinrank::validate::references {
namespace {

/// One key of one sender: its lengths, values and weights.
using Key = Named<std::vector<double>>;

std::vector<Key> keys_of(const Arrays& inputs, std::int64_t count) {
  const Array& lengths = inputs.at("lengths");
  std::vector<Key> keys(count);
  std::int64_t example = 0;
  std::int64_t value = 0;
  for (std::int64_t key = 0; key < count; ++key) {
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

Expected int64s(const Shape& shape, std::vector<double> values) {
  return {{DType::int64, shape}, std::move(values), false};
}

void add_batch_sizes(Inputs inputs, Named<Expected>& outputs) {
  std::vector<double> sizes;
  for (const Arrays& sender : inputs) sizes.push_back(sender.at("batch_size").number_at(0));
  outputs.emplace("stride", int64s({}, {std::reduce(sizes.begin(), sizes.end())}));
  outputs.emplace("stride_per_rank", int64s({std::ssize(sizes)}, sizes));
}

}  // namespace

Answer jagged_all_to_all(const Question& question) {
  const Parameters& parameters = question.parameters;
  const Inputs inputs = question.inputs;
  const std::vector<std::int64_t>& splits = parameters.integers("key_splits");
  const std::int64_t ranks = std::ssize(inputs);
  const std::int64_t stagger = parameters.integer("stagger");
  require(ranks % stagger == 0, "the stagger does not divide the group");
  std::vector<std::vector<Key>> sent;
  for (const Arrays& sender : inputs) {
    sent.push_back(keys_of(sender, std::reduce(splits.begin(), splits.end())));
  }

  Answer answer(ranks);
  for (std::int64_t rank = 0, first_key = 0; rank < ranks; first_key += splits[rank++]) {
    Key joined;
    std::vector<double> strides;
    for (std::int64_t cell = 0; cell < splits[rank] * ranks; ++cell) {
      const std::int64_t turn = cell % ranks;
      Key& key =
          sent[(turn % stagger * (ranks / stagger)) + (turn / stagger)][first_key + (cell / ranks)];
      strides.push_back(static_cast<double>(key["lengths"].size()));
      for (const auto& [name, values] : key) {
        joined[name].insert(joined[name].end(), values.begin(), values.end());
      }
    }
    for (const char* name : {"lengths", "values", "weights"}) {
      if (!inputs[rank].contains(name)) continue;
      answer[rank].emplace(
          name,
          Expected{
              {inputs[rank].at(name).dtype(), {std::ssize(joined[name])}}, joined[name], false});
    }
    if (inputs[rank].contains("stride_per_key")) {
      answer[rank].emplace("stride_per_key_per_rank", int64s({splits[rank], ranks}, strides));
    } else {
      add_batch_sizes(inputs, answer[rank]);
    }
  }
  return answer;
}

}  // namespace twinrank::validate::references
