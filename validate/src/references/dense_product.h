#pragma once

#include <cstdint>

namespace twinrank::validate::references {

/// out += a b, where a is [m, k], b is [k, n], and all are dense and row-major.
struct DenseProduct {
  const double* a = nullptr;
  const double* b = nullptr;
  double* out = nullptr;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// With the widest vectors that this processor has.
void add_dense_product(const DenseProduct& product);

}  // namespace twinrank::validate::references
