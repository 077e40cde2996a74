// Infers a window or packed documents. A row's online softmax takes the keys from the nearest to
// the furthest, so one pass over them gives the row's loss for every window, or for every document
// start.

#include "catalogue/hints/attention_masks.h"

#include <algorithm>
#include <cmath>

namespace twinrank::validate::hints {
namespace {

using references::ReferenceMask;
using references::SeenKeys;

/// Adds the row's loss under a window of w to `losses[w - 1]`. `unlimited` is the mask with no
/// window.
void add_losses_by_window(const QueryRow& row, const ReferenceMask& unlimited,
                          const ScoreSettings& scores, std::span<double> losses) {
  const SeenKeys keys = unlimited.keys_seen_by(row.position);
  RowSoftmax softmax(row);
  double loss = 0;
  for (std::int64_t distance = 0; distance < std::ssize(losses); ++distance) {
    const std::int64_t before = row.position - distance;
    const std::int64_t after = row.position + distance;
    if (keys.contains(before)) softmax.add_keys({before, before + 1}, scores);
    if (distance > 0 && keys.contains(after)) softmax.add_keys({after, after + 1}, scores);
    if (keys.contains(before) || keys.contains(after)) loss = softmax.loss();
    losses[distance] += loss;
  }
}

/// Finds documents from the last to the first, so that a document's end is always known. The
/// document starts as its last token, and grows for as long as its first queries need earlier keys.
class DocumentFinder {
 public:
  explicit DocumentFinder(AttentionRows& rows)
      : rows_(&rows),
        unpacked_{rows.mask().causal, rows.mask().window, {0, rows.mask().tokens()}},
        heads_(std::min(rows.heads(), kMostHeads)) {}

  /// The start of the document that ends at `end`.
  std::optional<std::int64_t> start_of_document(std::int64_t end) {
    for (std::int64_t start = end - 1;;) {
      // Only queries that could see the key before `start` say anything about it.
      std::int64_t queries = std::min(end - start, kRowsAtOnce / heads_);
      if (unpacked_.window > 0) queries = std::min(queries, unpacked_.window - 1);
      const Start best = best_start({start, end}, queries, /*earliest=*/0);
      if (!best.is_plausible) return std::nullopt;
      if (best.position == 0) return 0;
      if (best.position == start && !is_joined_by_previous_query({start, end})) return start;
      start = std::min(best.position, start - 1);
    }
  }

 private:
  static constexpr std::int64_t kMostHeads = 8;
  static constexpr std::int64_t kRowsAtOnce = 64;
  /// How many keys may pass without improving the fit before a search ends.
  static constexpr std::int64_t kPatienceKeys = 64;
  /// This leaves room for another feature that is not known yet, such as a soft cap.
  static constexpr double kLargestPlausibleError = 0.4;

  struct Start {
    std::int64_t position = 0;
    double loss = HUGE_VAL;
    bool is_plausible = false;
  };

  /// The latest start, no earlier than `earliest`, that explains the first `queries` of a document
  /// which holds at least the tokens `known`.
  Start best_start(SeenKeys known, std::int64_t queries, std::int64_t earliest) {
    std::vector<QueryRow> sample;
    sample.reserve(queries * heads_);
    for (std::int64_t i = 0; i < queries * heads_; ++i) {
      sample.push_back(rows_->at({0, i % heads_}, known.first + (i / heads_)));
    }
    std::vector<RowSoftmax> softmaxes(sample.begin(), sample.end());
    const double plausible_loss =
        static_cast<double>(sample.size()) * std::log(square(kLargestPlausibleError));
    earliest = std::max(earliest, unpacked_.keys_seen_by(known.first).first);
    Start best;
    for (SeenKeys added = known; added.first >= earliest; added = {added.first - 1, added.first}) {
      double loss = 0;
      for (std::size_t i = 0; i < sample.size(); ++i) {
        const SeenKeys seen = unpacked_.keys_seen_by(sample[i].position);
        softmaxes[i].add_keys({std::max(seen.first, added.first), std::min(seen.end, added.end)},
                              rows_->scores());
        loss += softmaxes[i].loss();
      }
      if (loss + rows_->least_clear_gain() < best.loss) {
        best = {added.first, loss, loss < plausible_loss};
      }
      if (best.is_plausible && best.position - added.first >= kPatienceKeys) break;
    }
    return best;
  }

  /// A key can have too little weight in the sampled rows to show. Without a causal mask, that
  /// token's own query still shows whether it sees the document after it.
  bool is_joined_by_previous_query(SeenKeys document) {
    if (unpacked_.causal) return false;
    const std::int64_t query = document.first - 1;
    const Start inside = best_start({query, document.end}, /*queries=*/1,
                                    std::max<std::int64_t>(0, query - kPatienceKeys));
    return inside.is_plausible &&
           inside.loss + rows_->least_clear_gain() <
               best_start({query, query + 1}, /*queries=*/1, /*earliest=*/0).loss;
  }

  AttentionRows* rows_;
  /// The declared mask without its documents.
  ReferenceMask unpacked_;
  std::int64_t heads_;
};

}  // namespace

std::optional<std::int64_t> infer_window(const AttentionRows& rows,
                                         std::span<const QueryRow> sample) {
  if (sample.empty()) return std::nullopt;
  ReferenceMask unlimited = rows.mask();
  unlimited.window = 0;
  // The last of these windows hides nothing.
  std::vector<double> losses(unlimited.most_keys_seen());
  for (const QueryRow& row : sample) add_losses_by_window(row, unlimited, rows.scores(), losses);

  const std::int64_t declared = rows.mask().window;
  const double declared_loss =
      declared > 0 && declared < std::ssize(losses) ? losses[declared - 1] : losses.back();
  const auto best = std::ranges::min_element(losses);
  if (*best + rows.least_clear_gain() >= std::min(declared_loss, losses.back()))
    return std::nullopt;
  return best - losses.begin() + 1;
}

std::optional<std::vector<std::int64_t>> infer_documents(AttentionRows& rows) {
  // Documents need a batch of 1, and change nothing under a window of 1.
  if (rows.batch() != 1 || rows.mask().window == 1) return std::nullopt;
  DocumentFinder finder(rows);
  std::vector<std::int64_t> boundaries = {rows.mask().tokens()};
  while (boundaries.back() > 0) {
    const std::optional<std::int64_t> start = finder.start_of_document(boundaries.back());
    if (!start) return std::nullopt;
    boundaries.push_back(*start);
  }
  std::ranges::reverse(boundaries);
  return boundaries;
}

}  // namespace twinrank::validate::hints
