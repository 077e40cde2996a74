#include "twinrank/core/algorithms/jagged_all_to_all.h"

#include <numeric>

#include "column_order.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using Counts = std::vector<std::int64_t>;

/// How many examples and how many values each of some keys has.
struct KeySizes {
  Counts examples;
  Counts values;
};

struct Arrivals {
  /// [senders, own keys]
  KeySizes keys;
  Counts batch_sizes;
};

/// What all ranks must agree on, since it decides which messages there are.
std::int64_t form_of(const JaggedBatch& batch, const JaggedLayout& layout) {
  return (layout.variable_stride ? 1 : 0) + (batch.weights ? 2 : 0);
}

std::string form_text(std::int64_t form) {
  return fmt::format("a {} stride and {}weights", form % 2 == 1 ? "variable" : "fixed",
                     form >= 2 ? "" : "no ");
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

Arrivals exchange_metadata(const Rank& rank, const Group& group, const JaggedLayout& layout,
                           const KeySizes& sent, std::int64_t form) {
  Counts table;
  Counts send_rows;
  std::int64_t key = 0;
  for (const std::int64_t owned : layout.key_splits) {
    table.insert(table.end(), {layout.batch_size, form});
    for (const std::int64_t end = key + owned; key < end; ++key) {
      table.insert(table.end(), {sent.examples[key], sent.values[key]});
    }
    send_rows.push_back(1 + owned);
  }
  const Tensor outgoing =
      rank.upload(Array::from_integers({DType::int64, {std::ssize(table) / 2, 2}}, table));
  const std::int64_t rows = send_rows[group.index()];
  const Counts got =
      read(group.all_to_all(outgoing, send_rows, Counts(group.size(), rows)), "metadata")
          .integers();

  Arrivals arrivals;
  for (std::int64_t row = 0; row < std::ssize(got) / 2; ++row) {
    const bool is_header = row % rows == 0;
    (is_header ? arrivals.batch_sizes : arrivals.keys.examples).push_back(got[2 * row]);
    if (!is_header) {
      arrivals.keys.values.push_back(got[(2 * row) + 1]);
    } else if (got[(2 * row) + 1] != form) {
      throw Fault(
          fmt::format("the ranks disagree about the metadata: this one has {}, and member {} has "
                      "{}; use one form on all",
                      form_text(form), row / rows, form_text(got[(2 * row) + 1])));
    }
  }
  return arrivals;
}

/// The sums of consecutive runs of `sizes`.
Counts totals(const Counts& sizes, const Counts& runs) {
  Counts sums;
  auto next = sizes.begin();
  for (const std::int64_t run : runs) {
    sums.push_back(std::reduce(next, next + run));
    next += run;
  }
  return sums;
}

/// The cells of [senders, own keys], key by key, with the senders staggered.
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
  const Arrivals arrivals = exchange_metadata(rank, group, layout, sent, form_of(batch, layout));

  const std::int64_t own_keys = layout.key_splits[group.index()];
  const auto send = [&](const Tensor& x, Counts KeySizes::* sizes) {
    return group.all_to_all(x, totals(sent.*sizes, layout.key_splits),
                            totals(arrivals.keys.*sizes, Counts(group.size(), own_keys)));
  };
  // All are sent before any is reordered, so that each reordering overlaps the next transfer.
  JaggedBatch got{send(batch.lengths, &KeySizes::examples), send(batch.values, &KeySizes::values),
                  batch.weights ? send(batch.weights, &KeySizes::values) : Tensor{}};
  const Counts order = arrival_order(group.size(), own_keys, layout.stagger);
  got.lengths = gather_segments(got.lengths, arrivals.keys.examples, order);
  got.values = gather_segments(got.values, arrivals.keys.values, order);
  if (got.weights) got.weights = gather_segments(got.weights, arrivals.keys.values, order);

  JaggedResult result{got, arrivals.batch_sizes};
  for (const std::int64_t cell : order) {
    result.stride_per_key_per_rank.push_back(arrivals.keys.examples[cell]);
  }
  return result;
}

}  // namespace twinrank
