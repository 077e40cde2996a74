// Checks the operands of `matmul`, and turns a grouped GEMM into a list of plain GEMMs.

#include <utility>

#include "engine/call.h"
#include "ops/gemm_list.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::Call;
using Product = op::Matmul::Product;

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

internal::GemmList<Product> list_gemms(const Call& call, const Tensor& a, const Tensor& b,
                                       const MatmulOptions& options) {
  const Product whole = ungrouped_sizes(call, a, b, options);
  if (options.group_rows.empty()) return internal::single_gemm(whole);
  call.require_partition("group_rows", options.group_rows, a.dim(0));
  if (options.transpose_a) {
    call.require(!options.transpose_b, "a grouped GEMM cannot transpose both operands");
    return internal::group_along_k(whole, options.group_rows, [](Product& product, auto, auto row) {
      product.a_start = row * product.m;
      product.b_start = row * product.n;
    });
  }
  call.require(b.dim(0) == std::ssize(options.group_rows),
               "b is {}, but must hold a matrix for each of {} groups", b.type(),
               options.group_rows.size());
  return internal::group_along_m(whole, options.group_rows,
                                 [](Product& product, auto group, auto row) {
                                   product.a_start = row * product.k;
                                   product.b_start = group * product.n * product.k;
                                 });
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): an accumulator taken by value can be reused.
Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options, Site site) {
  Call call("matmul", a, site);
  internal::GemmList<Product> gemms = list_gemms(call, a, b, options);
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
