// The all-to-all of TorchRec's KeyedJaggedTensor, which sends each key (sparse feature) to the rank
// that owns it. The ranks first exchange sizes, then exchange the lengths, values and weights, and
// finally permute what arrived from sender order into key order.

#include "twinrank/core/algorithms/jagged_all_to_all.h"

#include <numeric>

#include "column_order.h"
#include "engine/call.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using Counts = std::vector<std::int64_t>;

/// For each key in a list: its number of examples (its stride), and its number of values.
struct KeySizes {
  Counts examples;
  Counts values;
};

/// The sizes that this rank learns from the metadata all-to-all.
struct IncomingSizes {
  /// Row-major [senders, own keys].
  KeySizes keys;
  /// Each sender's batch size.
  Counts batch_sizes;
};

constexpr std::int64_t kVariableStrideFlag = 1;
constexpr std::int64_t kWeightsFlag = 2;

/// All ranks must have the same flags, because the flags decide which all-to-alls follow and how
/// their results are read.
std::int64_t flags_of(const JaggedBatch& batch, const JaggedLayout& layout) {
  return (layout.variable_stride ? kVariableStrideFlag : 0) + (batch.weights ? kWeightsFlag : 0);
}

std::string flags_text(std::int64_t flags) {
  return fmt::format("a {} stride and {}weights",
                     (flags & kVariableStrideFlag) != 0 ? "variable" : "fixed",
                     (flags & kWeightsFlag) != 0 ? "" : "no ");
}

void check_layout(const Group& group, const JaggedLayout& layout, std::int64_t keys) {
  for (const std::int64_t split : layout.key_splits) {
    if (split < 0) internal::refuse("key_splits holds {}; give each member 0 keys or more", split);
  }
  if (std::ssize(layout.key_splits) != group.size() || layout.stagger < 1 ||
      group.size() % layout.stagger != 0 ||
      (layout.variable_stride && std::ssize(layout.stride_per_key) != keys)) {
    internal::refuse(
        "a group of {} has {} key_splits, a stagger of {}, and {} strides for {} keys; give a "
        "split for each member, a stagger that divides the group, and a stride for each key",
        group.size(), layout.key_splits.size(), layout.stagger, layout.stride_per_key.size(), keys);
  }
}

/// Tells each rank how much data to expect. Each receiver gets a header row (batch size, flags),
/// and then a row (examples, values) for each key that the receiver owns.
IncomingSizes exchange_metadata(const Rank& rank, const Group& group, const JaggedLayout& layout,
                                std::int64_t own_keys, const KeySizes& sent, std::int64_t flags) {
  Counts table;
  Counts send_rows;
  std::int64_t key = 0;
  for (const std::int64_t owned : layout.key_splits) {
    table.insert(table.end(), {layout.batch_size, flags});
    for (const std::int64_t end = key + owned; key < end; ++key) {
      table.insert(table.end(), {sent.examples[key], sent.values[key]});
    }
    send_rows.push_back(1 + owned);
  }
  const Tensor outgoing =
      rank.upload(Array::from_integers({DType::int64, {std::ssize(table) / 2, 2}}, table));
  const std::int64_t rows_per_sender = 1 + own_keys;
  const Counts received =
      read(group.all_to_all(outgoing, send_rows, Counts(group.size(), rows_per_sender)), "metadata")
          .integers();

  IncomingSizes incoming;
  for (std::int64_t row = 0; row < std::ssize(received) / 2; ++row) {
    if (row % rows_per_sender != 0) {
      incoming.keys.examples.push_back(received[2 * row]);
      incoming.keys.values.push_back(received[(2 * row) + 1]);
      continue;
    }
    // This is a sender's header row.
    incoming.batch_sizes.push_back(received[2 * row]);
    if (received[(2 * row) + 1] != flags) {
      throw Fault(fmt::format(
          "the ranks disagree about the metadata: this rank has {}, and member {} has "
          "{}; give every rank the same kind of batch",
          flags_text(flags), row / rows_per_sender, flags_text(received[(2 * row) + 1])));
    }
  }
  return incoming;
}

/// Cuts `sizes` into consecutive runs of the given lengths, and returns the sum of each run.
Counts run_sums(const Counts& sizes, const Counts& runs) {
  Counts sums;
  auto next = sizes.begin();
  for (const std::int64_t run : runs) {
    sums.push_back(std::reduce(next, next + run));
    next += run;
  }
  return sums;
}

/// Data arrives sender by sender. This is the permutation of the [senders, own keys] segments that
/// orders them key by key. Within a key, the senders are cut into `stagger` blocks and interleaved:
/// 4 senders with a stagger of 2 have the order 0, 2, 1, 3.
Counts key_major_order(std::int64_t senders, std::int64_t own_keys, std::int64_t stagger) {
  const Counts staggered = column_order(stagger, senders / stagger);
  Counts order;
  for (std::int64_t key = 0; key < own_keys; ++key) {
    for (const std::int64_t sender : staggered) order.push_back((sender * own_keys) + key);
  }
  return order;
}

}  // namespace

JaggedResult jagged_all_to_all(const Rank& rank, const Group& group, const JaggedBatch& batch,
                               const JaggedLayout& layout) {
  const std::int64_t keys = std::reduce(layout.key_splits.begin(), layout.key_splits.end());
  check_layout(group, layout, keys);
  KeySizes sent{layout.variable_stride ? layout.stride_per_key : Counts(keys, layout.batch_size)};
  sent.values = read(sum_segments(batch.lengths, sent.examples), "values_per_key").integers();
  const std::int64_t own_keys = internal::Call::own_entry(group, layout.key_splits);
  const IncomingSizes incoming =
      exchange_metadata(rank, group, layout, own_keys, sent, flags_of(batch, layout));

  // `sizes` selects the unit of `x`: examples for the lengths, and values for values and weights.
  const auto send = [&](const Tensor& x, Counts KeySizes::* sizes) {
    return group.all_to_all(x, run_sums(sent.*sizes, layout.key_splits),
                            run_sums(incoming.keys.*sizes, Counts(group.size(), own_keys)));
  };
  // All transfers are queued before any permutation, so each permutation overlaps the next
  // transfer.
  JaggedBatch received{send(batch.lengths, &KeySizes::examples),
                       send(batch.values, &KeySizes::values),
                       batch.weights ? send(batch.weights, &KeySizes::values) : Tensor{}};
  const Counts order = key_major_order(group.size(), own_keys, layout.stagger);
  received.lengths = gather_segments(received.lengths, incoming.keys.examples, order);
  received.values = gather_segments(received.values, incoming.keys.values, order);
  if (received.weights) {
    received.weights = gather_segments(received.weights, incoming.keys.values, order);
  }

  JaggedResult result{received, incoming.batch_sizes};
  for (const std::int64_t segment : order) {
    result.stride_per_key_per_rank.push_back(incoming.keys.examples[segment]);
  }
  return result;
}

}  // namespace twinrank
