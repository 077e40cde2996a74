// The tiles of one attention head, and the GEMMs on them.

#include "catalogue/references/attention_tiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "catalogue/references/float64_gemm.h"
#include "catalogue/references/wide_vectors.h"

namespace twinrank::validate::references {
namespace {

constexpr std::int64_t kTileKeys = 64;

std::int64_t index_of_first_from(std::span<const std::int64_t> tokens, std::int64_t position) {
  return std::ranges::lower_bound(tokens, position) - tokens.begin();
}

/// Calls `add(row, column)` for each pair of the tile that is not masked.
template <typename Add>
void for_each_seen_pair(const Tile& tile, const Add& add) {
  for (std::int64_t row = 0; row < tile.queries(); ++row) {
    for (std::int64_t key = tile.seen[row].first; key < tile.seen[row].end; ++key) add(row, key);
  }
}

/// Adds one weight of a tile times one row of `rows` to one row of `sums`.
void add_weighted_row(TileWeights weights, std::int64_t pair, const LoadedRows& rows,
                      std::int64_t from, Matrix& sums, std::int64_t to) {
  for (std::int64_t d = 0; d < rows.width; ++d) {
    const std::int64_t source = (from * rows.width) + d;
    sums.values[(to * rows.width) + d] += (*weights.values)[pair] * rows.values[source];
    if (weights.variances == nullptr) continue;
    sums.variances[(to * rows.width) + d] += (*weights.variances)[pair] * rows.gains()[source];
  }
}

/// Runs a GEMM of the given shape for the values, and another for the variances.
void add_weighted_rows(Float64Gemm gemm, TileWeights weights, const LoadedRows& rows,
                       std::int64_t from, Matrix& sums, std::int64_t to) {
  gemm.a = weights.values->data();
  gemm.b = rows.values.data() + (from * rows.width);
  gemm.out = sums.values.data() + (to * rows.width);
  if (weights.variances == nullptr) {
    accumulate_rough_gemm(gemm);
    return;
  }
  accumulate_float64_gemm(gemm);
  gemm.a = weights.variances->data();
  gemm.b = rows.gains().data() + (from * rows.width);
  gemm.out = sums.variances.data() + (to * rows.width);
  accumulate_rough_gemm(gemm);
}

}  // namespace

EqualTokens::EqualTokens(const HeadTensor& tensor, const ReferenceMask& mask, Role role)
    : partners(mask.tokens()), set_of(mask.tokens()) {
  // The hashes do not start at 0, because rows of zeros give equal probabilities too.
  std::vector<LineHash> hashes(mask.tokens(), LineHash{1});
  double all_pairs = 0;
  for (std::int64_t token = 0; token < mask.tokens(); ++token) {
    for (const float value : tensor.row(token)) hashes[token].add(value);
    all_pairs += static_cast<double>(token - mask.keys_seen_by(token).first);
  }
  sets = repeats_among(hashes);
  for (std::int64_t set = 0; set < std::ssize(sets); ++set) {
    // Two tokens are partners only if the later one sees the earlier one.
    const std::vector<std::int64_t>& tokens = sets[set];
    const auto first_seen_by = [&](std::int64_t token) { return mask.keys_seen_by(token).first; };
    for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
      const std::int64_t token = tokens[i];
      const std::int64_t count =
          role == Role::keys
              ? i - index_of_first_from(tokens, first_seen_by(token))
              : std::ranges::upper_bound(tokens, token, {}, first_seen_by) - tokens.begin() - i - 1;
      set_of[token] = set;
      partners[token] = static_cast<double>(count);
      share += partners[token] / std::max(all_pairs, 1.0);
    }
  }
}

SummedTensor::SummedTensor(const HeadTensor& rows, const EqualTokens& equal_tokens)
    : tensor(&rows), equal(&equal_tokens), means(std::ssize(equal->sets), rows.width) {
  for (std::int64_t token = 0; token < rows.tokens(); ++token) {
    const std::span<const float> row = rows.row(token);
    norms.push_back(std::sqrt(std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(),
                                                    [](double x) { return square(x * x); })));
  }
  for (std::int64_t set = 0; set < means.rows; ++set) {
    const auto count = static_cast<double>(equal->sets[set].size());
    for (const std::int64_t token : equal->sets[set]) {
      for (std::int64_t d = 0; d < rows.width; ++d) {
        // A NaN of a masked token must not reach the other tokens' variances.
        const float value = rows.row(token)[d];
        if (std::isfinite(value)) means.values[(set * rows.width) + d] += value / count;
      }
    }
  }
}

void LoadedRows::load(const SummedTensor& source, std::span<const std::int64_t> tokens) {
  width = source.tensor->width;
  values.resize(tokens.size() * width);
  squares.resize(values.size());
  norms.resize(tokens.size());
  with_wide_vectors([&] {
    for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
      const std::span<const float> row = source.tensor->row(tokens[i]);
      std::ranges::copy(row, values.begin() + (i * width));
      std::ranges::transform(row, squares.begin() + (i * width), [](double x) { return x * x; });
      norms[i] = source.norms[tokens[i]];
    }
  });
  is_finite = source.tensor->is_finite ||
              std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
  if (source.equal->sets.empty()) return;
  shared = squares;
  for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
    const double partners = source.equal->partners[tokens[i]];
    for (std::int64_t d = 0; partners > 0 && d < width; ++d) {
      shared[(i * width) + d] +=
          2 * partners * square(source.means(source.equal->set_of[tokens[i]], d).value);
    }
  }
}

SeenKeys keys_seen_among(std::span<const std::int64_t> keys, std::span<const std::int64_t> queries,
                         const ReferenceMask& mask) {
  return {index_of_first_from(keys, mask.keys_seen_by(queries.front()).first),
          index_of_first_from(keys, mask.keys_seen_by(queries.back()).end)};
}

void for_each_tile(std::span<const std::int64_t> queries, std::span<const std::int64_t> keys,
                   const ReferenceMask& mask, const std::function<void(const Tile&)>& visit) {
  std::vector<SeenKeys> seen;
  seen.reserve(queries.size());
  for (std::size_t i = 0; i < queries.size(); ++i) {
    seen.push_back(keys_seen_among(keys, queries.subspan(i, 1), mask));
  }
  Tile tile;
  for (std::int64_t first = seen.front().first; first < seen.back().end; first += kTileKeys) {
    const std::int64_t end = std::min(first + kTileKeys, seen.back().end);
    // Neither end of a query's keys falls as the query rises, so the tile's queries are a range.
    const auto first_query = std::ranges::upper_bound(seen, first, {}, &SeenKeys::end);
    tile.first_query = first_query - seen.begin();
    tile.first_key = first;
    tile.keys = keys.subspan(first, end - first);
    tile.seen.clear();
    for (auto query = first_query; query != seen.end() && query->first < end; ++query) {
      tile.seen.push_back(
          {std::max(query->first, first) - first, std::min(query->end, end) - first});
    }
    if (!tile.seen.empty()) visit(tile);
  }
}

void set_dot_products(const Tile& tile, const std::vector<double>& by_query,
                      const std::vector<double>& by_key, std::int64_t width,
                      std::vector<double>& sums) {
  sums.assign(tile.queries() * tile.columns(), 0);
  accumulate_float64_gemm({.a = by_query.data() + (tile.first_query * width),
                           .b = by_key.data(),
                           .out = sums.data(),
                           .m = tile.queries(),
                           .n = tile.columns(),
                           .k = width,
                           .transposes_b = true});
}

void set_squared_terms(const Tile& tile, const LoadedRows& by_query, const LoadedRows& by_key,
                       const SumError& error, std::vector<double>& sums) {
  const bool rounds_to_16_bits =
      error.partial_sums.relative >= Roundoff::of(DType::float16).relative;
  if (rounds_to_16_bits) {
    set_dot_products(tile, by_query.squares, by_key.squares, by_key.width, sums);
    return;
  }
  // This is the Cauchy-Schwarz inequality.
  const std::int64_t columns = tile.columns();
  sums.resize(tile.queries() * columns);
  with_wide_vectors([&] {
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      const double norm = by_query.norms[tile.first_query + row];
      for (std::int64_t key = 0; key < columns; ++key) {
        sums[(row * columns) + key] = norm * by_key.norms[key];
      }
    }
  });
}

void add_sums_over_keys(const Tile& tile, TileWeights weights, const LoadedRows& by_key,
                        Matrix& sums) {
  if (by_key.is_finite) {
    add_weighted_rows({.m = tile.queries(), .n = by_key.width, .k = tile.columns()}, weights,
                      by_key, /*from=*/0, sums, tile.first_query);
    return;
  }
  for_each_seen_pair(tile, [&](std::int64_t row, std::int64_t key) {
    add_weighted_row(weights, (row * tile.columns()) + key, by_key, key, sums,
                     tile.first_query + row);
  });
}

void add_sums_over_queries(const Tile& tile, TileWeights weights, const LoadedRows& by_query,
                           Matrix& sums) {
  if (by_query.is_finite) {
    add_weighted_rows(
        {.m = tile.columns(), .n = by_query.width, .k = tile.queries(), .transposes_a = true},
        weights, by_query, tile.first_query, sums, tile.first_key);
    return;
  }
  for_each_seen_pair(tile, [&](std::int64_t row, std::int64_t key) {
    add_weighted_row(weights, (row * tile.columns()) + key, by_query, tile.first_query + row, sums,
                     tile.first_key + key);
  });
}

}  // namespace twinrank::validate::references
