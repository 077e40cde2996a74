#include "twinrank/core/algorithms/jagged_all_to_all.h"

#include <numeric>

#include "column_order.h"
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
struct Arrivals {
  /// Row-major [senders, own keys].
  KeySizes keys;
  /// Each sender's batch size.
  Counts batch_sizes;
};

/// Bit 0 is a variable stride, and bit 1 is weights. All ranks must have the same flags, because
/// the flags decide which all-to-alls follow and how their results are read.
std::int64_t flags_of(const JaggedBatch& batch, const JaggedLayout& layout) {
  return (layout.variable_stride ? 1 : 0) + (batch.weights ? 2 : 0);
}

std::string flags_text(std::int64_t flags) {
  return fmt::format("a {} stride and {}weights", flags % 2 == 1 ? "variable" : "fixed",
                     flags >= 2 ? "" : "no ");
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
Arrivals exchange_metadata(const Rank& rank, const Group& group, const JaggedLayout& layout,
                           const KeySizes& sent, std::int64_t flags) {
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
  const std::int64_t rows = send_rows[group.index()];
  const Counts received =
      read(group.all_to_all(outgoing, send_rows, Counts(group.size(), rows)), "metadata")
          .integers();

  Arrivals arrivals;
  for (std::int64_t row = 0; row < std::ssize(received) / 2; ++row) {
    const bool is_header = row % rows == 0;
    (is_header ? arrivals.batch_sizes : arrivals.keys.examples).push_back(received[2 * row]);
    if (!is_header) {
      arrivals.keys.values.push_back(received[(2 * row) + 1]);
    } else if (received[(2 * row) + 1] != flags) {
      throw Fault(
          fmt::format("the ranks disagree about the metadata: this rank has {}, and member {} has "
                      "{}; give every rank the same kind of batch",
                      flags_text(flags), row / rows, flags_text(received[(2 * row) + 1])));
    }
  }
  return arrivals;
}

/// Cuts `sizes` into consecutive runs of the given lengths, and returns the sum of each run.
Counts totals(const Counts& sizes, const Counts& runs) {
  Counts sums;
  auto next = sizes.begin();
  for (const std::int64_t run : runs) {
    sums.push_back(std::reduce(next, next + run));
    next += run;
  }
  return sums;
}

/// Data arrives sender by sender. This is the permutation of the [senders, own keys] segments that
/// orders them key by key, with the senders of each key in staggered order.
Counts arrival_order(std::int64_t senders, std::int64_t own_keys, std::int64_t stagger) {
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
  const Arrivals arrivals = exchange_metadata(rank, group, layout, sent, flags_of(batch, layout));

  const std::int64_t own_keys = layout.key_splits[group.index()];
  // `sizes` selects the unit of `x`: examples for the lengths, and values for the other two.
  const auto send = [&](const Tensor& x, Counts KeySizes::* sizes) {
    return group.all_to_all(x, totals(sent.*sizes, layout.key_splits),
                            totals(arrivals.keys.*sizes, Counts(group.size(), own_keys)));
  };
  // All transfers are queued before any permutation, so each permutation overlaps the next
  // transfer.
  JaggedBatch received{send(batch.lengths, &KeySizes::examples),
                       send(batch.values, &KeySizes::values),
                       batch.weights ? send(batch.weights, &KeySizes::values) : Tensor{}};
  const Counts order = arrival_order(group.size(), own_keys, layout.stagger);
  received.lengths = gather_segments(received.lengths, arrivals.keys.examples, order);
  received.values = gather_segments(received.values, arrivals.keys.values, order);
  if (received.weights)
    received.weights = gather_segments(received.weights, arrivals.keys.values, order);

  JaggedResult result{received, arrivals.batch_sizes};
  for (const std::int64_t cell : order) {
    result.stride_per_key_per_rank.push_back(arrivals.keys.examples[cell]);
  }
  return result;
}

}  // namespace twinrank
