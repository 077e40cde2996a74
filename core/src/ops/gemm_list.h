#pragma once

// Turns a grouped GEMM into a list of plain GEMMs. `Product` is that of op::Matmul or
// op::ScaledMatmul, which address their inputs differently. So each function calls
// `place_inputs(product, group, first)`, where `first` is the group's first row or term.

#include <cstdint>
#include <span>
#include <vector>

#include "twinrank/core/shape.h"

namespace twinrank::internal {

/// The GEMMs of one call, and the shapes that its output and its bias must have.
template <typename Product>
struct GemmList {
  std::vector<Product> products;
  Shape out;
  Shape bias;
};

template <typename Product>
GemmList<Product> single_gemm(const Product& whole) {
  return {.products = {whole}, .out = {whole.m, whole.n}, .bias = {whole.n}};
}

/// Each group of rows is multiplied by its own matrix, as in the experts' forward pass.
template <typename Product, typename PlaceInputs>
GemmList<Product> group_along_m(const Product& whole, std::span<const std::int64_t> group_rows,
                                const PlaceInputs& place_inputs) {
  const std::int64_t groups = std::ssize(group_rows);
  GemmList<Product> gemms{std::vector(groups, whole), {whole.m, whole.n}, {groups, whole.n}};
  for (std::int64_t group = 0, first = 0; group < groups; first += group_rows[group++]) {
    Product& product = gemms.products[group];
    product.m = group_rows[group];
    product.bias_start = group * whole.n;
    product.out_start = first * whole.n;
    place_inputs(product, group, first);
  }
  return gemms;
}

/// Each group of terms gives its own output matrix, as in the experts' weight gradients.
template <typename Product, typename PlaceInputs>
GemmList<Product> group_along_k(const Product& whole, std::span<const std::int64_t> group_terms,
                                const PlaceInputs& place_inputs) {
  const std::int64_t groups = std::ssize(group_terms);
  GemmList<Product> gemms{
      std::vector(groups, whole), {groups, whole.m, whole.n}, {groups, whole.n}};
  for (std::int64_t group = 0, first = 0; group < groups; first += group_terms[group++]) {
    Product& product = gemms.products[group];
    product.k = group_terms[group];
    product.bias_start = group * whole.n;
    product.out_start = group * whole.m * whole.n;
    place_inputs(product, group, first);
  }
  return gemms;
}

}  // namespace twinrank::internal
