#pragma once

// Cuts the [queries, keys] matrices of one attention head into tiles that stay in the CPU's cache,
// and multiplies a tile by rows of Q, K, V or dout. Pairs that the mask hides are mostly skipped.

#include <functional>
#include <span>
#include <vector>

#include "catalogue/references/attention_mask.h"
#include "catalogue/references/matrix.h"
#include "catalogue/references/sharded_sequence.h"

namespace twinrank::validate::references {

/// The tokens whose rows of Q or K are equal, and whose scores therefore have equal errors.
///
/// m equal errors have m^2 times the variance of one, and m^2 = 1 + 3 + 5 + ... So a token counts
/// 1 + 2 c times if it has c partners. A key's partners come before it and a query's after it,
/// which makes the total exact under a causal mask too.
struct EqualTokens {
  enum class Role : std::uint8_t { keys, queries };

  EqualTokens(const HeadTensor& tensor, const ReferenceMask& mask, Role role);

  Repeats sets;
  /// For each token, its number of partners, and its index in `sets` if it has any.
  std::vector<double> partners;
  std::vector<std::int64_t> set_of;
  /// The share of the pairs of terms in a sum over these tokens that are equal.
  double share = 0;
};

/// A tensor whose rows are summed over the tokens, with weights whose errors `equal` describes.
struct SummedTensor {
  SummedTensor(const HeadTensor& rows, const EqualTokens& equal_tokens);

  const HeadTensor* tensor;
  const EqualTokens* equal;
  /// The mean row of each set of equal tokens. An error that the set shares scales this row.
  Matrix means;
  /// For each token, the L2 norm of its squared elements.
  std::vector<double> norms;
};

/// Some tokens' rows of a tensor, in the forms that the GEMMs read. Loading reuses the memory.
struct LoadedRows {
  void load(const SummedTensor& source, std::span<const std::int64_t> tokens);
  /// What multiplies the variance of a weight, in a sum over the tokens.
  const std::vector<double>& gains() const { return shared.empty() ? squares : shared; }

  std::int64_t width = 0;
  std::vector<double> values;
  std::vector<double> squares;
  /// The L2 norm of each row of `squares`.
  std::vector<double> norms;
  /// The squares plus the part for shared errors. Empty if no tokens are equal.
  std::vector<double> shared;
  bool is_finite = true;
};

/// A few keys, and those of a block's queries that see any of them.
struct Tile {
  std::int64_t queries() const { return std::ssize(seen); }
  std::int64_t columns() const { return std::ssize(keys); }

  /// Indices in the lists that `for_each_tile` was given.
  std::int64_t first_query = 0;
  std::int64_t first_key = 0;
  std::span<const std::int64_t> keys;
  /// The columns that each of the tile's rows sees.
  std::vector<SeenKeys> seen;
};

/// The indices in `keys` from the first to the last key that any of the queries sees.
SeenKeys keys_seen_among(std::span<const std::int64_t> keys, std::span<const std::int64_t> queries,
                         const ReferenceMask& mask);

/// Both lists hold rising positions in the sequence.
void for_each_tile(std::span<const std::int64_t> queries, std::span<const std::int64_t> keys,
                   const ReferenceMask& mask, const std::function<void(const Tile&)>& visit);

/// Sets `sums` to the tile's part of `by_query` times the transpose of `by_key`, as in Q K^T.
/// `width` is the length of each dot product.
void set_dot_products(const Tile& tile, const std::vector<double>& by_query,
                      const std::vector<double>& by_key, std::int64_t width,
                      std::vector<double>& sums);

/// The same for the sums of the squared terms, which `error` turns into variances. If the code
/// rounds these dot products only in float32, a bound that needs no GEMM serves. It is typically
/// three times too large, which is far below any error in 16 bits.
void set_squared_terms(const Tile& tile, const LoadedRows& by_query, const LoadedRows& by_key,
                       const SumError& error, std::vector<double>& sums);

/// A tile of weights, with 0 for masked pairs. `variances` is null if the sums only scale an
/// error, and float32 is then accurate enough for them.
struct TileWeights {
  const std::vector<double>* values = nullptr;
  const std::vector<double>* variances = nullptr;
};

/// Adds weights times `by_key` to the tile's queries' rows of `sums`, as in P V. A masked pair adds
/// nothing even if its row is NaN or infinite, whereas a plain GEMM would give 0 * NaN = NaN.
void add_sums_over_keys(const Tile& tile, TileWeights weights, const LoadedRows& by_key,
                        Matrix& sums);
/// The same with the weights transposed, as in P^T dout, and for the tile's keys' rows of `sums`.
void add_sums_over_queries(const Tile& tile, TileWeights weights, const LoadedRows& by_query,
                           Matrix& sums);

}  // namespace twinrank::validate::references
