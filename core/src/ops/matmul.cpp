// Checks the operands of `matmul`, and turns a grouped GEMM into a list of plain GEMMs.

#include <utility>

#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::Call;
using Product = op::Matmul::Product;

/// The GEMMs of one call, and the shapes that its output and its bias must have.
struct GemmList {
  std::vector<Product> products;
  Shape out;
  Shape bias;
};

/// Checks the operands, and returns M, N and K as they would be without groups.
Product ungrouped_sizes(const Call& call, const Tensor& a, const Tensor& b,
                        const MatmulOptions& options) {
  const bool b_has_groups = !options.group_rows.empty() && !options.transpose_a;
  call.require_float("a", a);
  call.require_float("b", b);
  call.require_axes("a", a, 2);
  call.require_axes("b", b, b_has_groups ? 3 : 2);
  const Product whole{.m = a.dim(options.transpose_a ? 1 : 0),
                      .n = b.dim(options.transpose_b ? -2 : -1),
                      .k = a.dim(options.transpose_a ? 0 : 1)};
  call.require(whole.k == b.dim(options.transpose_b ? -1 : -2),
               "{}{} does not multiply {}{}; the inner sizes must be equal", a.type(),
               options.transpose_a ? " transposed" : "", b.type(),
               options.transpose_b ? " transposed" : "");
  return whole;
}

/// Groups along M: each group of rows of `a` is multiplied by its own matrix of `b`, as in the
/// experts' forward pass.
GemmList group_along_m(const Product& whole, std::span<const std::int64_t> group_rows) {
  GemmList gemms{.out = {whole.m, whole.n}, .bias = {std::ssize(group_rows), whole.n}};
  std::int64_t row = 0;
  for (std::int64_t group = 0; group < std::ssize(group_rows); ++group) {
    gemms.products.push_back({.m = group_rows[group],
                              .n = whole.n,
                              .k = whole.k,
                              .a_start = row * whole.k,
                              .b_start = group * whole.n * whole.k,
                              .bias_start = group * whole.n,
                              .out_start = row * whole.n});
    row += group_rows[group];
  }
  return gemms;
}

/// Groups along K: each group of rows of `a` and `b` gives its own output matrix, as in the
/// experts' weight gradients.
GemmList group_along_k(const Product& whole, std::span<const std::int64_t> group_rows) {
  const std::int64_t groups = std::ssize(group_rows);
  GemmList gemms{.out = {groups, whole.m, whole.n}, .bias = {groups, whole.n}};
  std::int64_t row = 0;
  for (std::int64_t group = 0; group < groups; ++group) {
    gemms.products.push_back({.m = whole.m,
                              .n = whole.n,
                              .k = group_rows[group],
                              .a_start = row * whole.m,
                              .b_start = row * whole.n,
                              .bias_start = group * whole.n,
                              .out_start = group * whole.m * whole.n});
    row += group_rows[group];
  }
  return gemms;
}

GemmList list_gemms(const Call& call, const Tensor& a, const Tensor& b,
                    const MatmulOptions& options) {
  const Product whole = ungrouped_sizes(call, a, b, options);
  if (options.group_rows.empty()) {
    return {.products = {whole}, .out = {whole.m, whole.n}, .bias = {whole.n}};
  }
  call.require_partition("group_rows", options.group_rows, a.dim(0));
  if (options.transpose_a) {
    call.require(!options.transpose_b, "a grouped GEMM cannot transpose both operands");
    return group_along_k(whole, options.group_rows);
  }
  call.require(b.dim(0) == std::ssize(options.group_rows),
               "b is {}, but must hold a matrix for each of {} groups", b.type(),
               options.group_rows.size());
  return group_along_m(whole, options.group_rows);
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): an accumulator taken by value can be reused.
Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options, Site site) {
  Call call("matmul", a, site);
  GemmList gemms = list_gemms(call, a, b, options);
  const Tensor& accumulator = options.accumulator;
  if (options.bias) call.require_float("the bias", options.bias, gemms.bias);
  if (accumulator) call.require_float("the accumulator", accumulator, gemms.out);
  const DType dtype = options.dtype.value_or(accumulator ? accumulator.dtype() : a.dtype());
  call.require_float_result(dtype);

  Tensor out = call.allocate({dtype, gemms.out}, accumulator);
  call.submit(op::Matmul{options.transpose_a, options.transpose_b, std::move(gemms.products),
                         call.use(a), call.use(b), call.use(options.bias), call.use(accumulator),
                         call.use(out)});
  return out;
}

// Computed as ones^T x. The sum then has a GEMM's defined order, and needs no kernel of its own.
Tensor sum_rows(const Tensor& x, std::vector<std::int64_t> group_rows, Site site) {
  Call call("sum_rows", x, site);
  call.require_float("x", x);
  call.require_axes("x", x, 2);
  const Shape shape =
      group_rows.empty() ? Shape{x.dim(1)} : Shape{std::ssize(group_rows), x.dim(1)};
  const Tensor ones = call.allocate({x.dtype(), {x.dim(0), 1}});
  call.submit(op::Fill{.value = 1, .out = call.use(ones)});
  const MatmulOptions options{.transpose_a = true, .group_rows = std::move(group_rows)};
  return reshape(matmul(ones, x, options, site), shape, site);
}

}  // namespace twinrank
