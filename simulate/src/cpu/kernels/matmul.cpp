// B is packed once into panels as wide as a register tile. A task then takes a block of the
// result: it widens a slab of A, and runs it past one panel after another, each of which stays in
// the second-level cache while it is used. None of these sizes shows in the bits.

#include <algorithm>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;
using internal::round_up;

constexpr std::int64_t kMostBlockRows = 144;
/// A whole number of register tiles.
constexpr std::int64_t kRowMultiple = 6;
constexpr std::int64_t kBlockColumns = 1024;
constexpr std::int64_t kSlabTerms = std::int64_t{4} * portable::kChainTerms;

std::int64_t panel_columns_for(const Cpu& cpu, const op::Matmul& op) {
  return cpu.cores_for(op.a.dtype(), op.b.dtype()) ? kStripColumns : cpu.simd.panel_columns;
}

class Gemm {
 public:
  Gemm(const Cpu& cpu, const op::Matmul& op, const op::Matmul::Product& product)
      : cpu_(cpu),
        op_(op),
        product_(product),
        block_rows_(
            round_up(divide_up(product.m, divide_up(product.m, kMostBlockRows)), kRowMultiple)),
        panel_columns_(std::min(panel_columns_for(cpu, op), round_up(product.n, kMaxLanes))),
        packed_b_(cpu.memory.allocate(round_up(product.n, panel_columns_) * product.k *
                                      std::int64_t{sizeof(float)})) {}

  void run() const {
    const std::int64_t panels = divide_up(product_.n, panel_columns_);
    parallel_each(panels, product_.k * panel_columns_ * 4,
                  [&](std::int64_t panel) { pack_panel(panel * panel_columns_); });

    const std::int64_t row_blocks = divide_up(product_.m, block_rows_);
    const std::int64_t block_cost =
        block_rows_ * std::min(product_.n, kBlockColumns) * product_.k / kMaxLanes;
    parallel_each(
        row_blocks * divide_up(product_.n, kBlockColumns), block_cost, [&](std::int64_t block) {
          multiply_block(block % row_blocks * block_rows_, block / row_blocks * kBlockColumns);
        });
  }

 private:
  /// [k, panel_columns_], for the panel that starts at `column`.
  Floats panel(std::int64_t column) const {
    return {reinterpret_cast<float*>(packed_b_.get()) + (column * product_.k), panel_columns_};
  }

  std::span<const float> slab_of_panel(std::int64_t column, std::int64_t term,
                                       std::int64_t terms) const {
    if (column >= product_.n) return {};
    return {panel(column).row(term), static_cast<std::size_t>(terms * panel_columns_)};
  }

  void pack_panel(std::int64_t column) const {
    const std::int64_t columns = std::min(panel_columns_, product_.n - column);
    if (columns < panel_columns_) {
      std::fill_n(panel(column).data, product_.k * panel_columns_, 0.0F);
    }
    if (op_.transpose_b) {
      const Stored b = rows_of(op_.b, product_.k).from(column, product_.b_start);
      cpu_.simd.widen_transposed(b, panel(column), {columns, product_.k});
    } else {
      const Stored b = rows_of(op_.b, product_.n).from(0, product_.b_start + column);
      cpu_.simd.widen(b, panel(column), {product_.k, columns});
    }
  }

  void load_a(std::int64_t row, std::int64_t term, Extent extent, Floats to) const {
    if (op_.transpose_a) {
      const Stored a = rows_of(op_.a, product_.m).from(term, product_.a_start + row);
      cpu_.simd.widen_transposed(a, to, {extent.columns, extent.rows});
    } else {
      cpu_.simd.widen(rows_of(op_.a, product_.k).from(row, product_.a_start + term), to, extent);
    }
  }

  /// The result, or the accumulator, from that element on.
  Stored result_in(const Operand& x, std::int64_t row, std::int64_t column) const {
    return rows_of(x, product_.n).from(row, product_.out_start + column);
  }

  void finish(Floats sums, std::int64_t row, std::int64_t column, Extent extent,
              std::span<float> bias_buffer) const {
    if (op_.bias) {
      const float* bias =
          peek(cpu_, op_.bias, product_.bias_start + column, bias_buffer.first(extent.columns));
      for (std::int64_t r = 0; r < extent.rows; ++r) {
        cpu_.simd.add({sums.row(r), static_cast<std::size_t>(extent.columns)}, bias);
      }
    }
    cpu_.simd.narrow(sums, result_in(op_.out, row, column), extent);
  }

  void multiply_block(std::int64_t row, std::int64_t first_column) const {
    const std::int64_t rows = std::min(block_rows_, product_.m - row);
    const std::int64_t columns = std::min(kBlockColumns, product_.n - first_column);
    // With one slab, a panel's sums are finished at once, so all panels can use the same memory.
    const bool one_slab = product_.k <= kSlabTerms;
    Scratch scratch;
    const Floats a = scratch.tile({rows, std::min(kSlabTerms, product_.k)});
    float* all_sums = scratch.row(rows * round_up(one_slab ? 1 : columns, panel_columns_)).data();
    const std::span<float> bias_buffer = scratch.row(panel_columns_);

    for (std::int64_t term = 0; term == 0 || term < product_.k; term += kSlabTerms) {
      const std::int64_t terms = std::min(kSlabTerms, product_.k - term);
      const bool from_zero = term == 0 && !op_.accumulator;
      load_a(row, term, {rows, terms}, a);
      for (std::int64_t offset = 0; offset < columns; offset += panel_columns_) {
        const std::int64_t column = first_column + offset;
        const Extent extent{rows, std::min(panel_columns_, columns - offset)};
        const Floats sums{all_sums + (one_slab ? 0 : offset * rows), panel_columns_};
        if (term == 0 && op_.accumulator) {
          cpu_.simd.widen(result_in(op_.accumulator, row, column), sums, extent);
        }
        cpu_.multiply({.a = a,
                       .b = panel(column).from(term),
                       .c = sums,
                       .extent = extent,
                       .terms = terms,
                       .start = from_zero ? BlockProduct::Start::zero : BlockProduct::Start::c,
                       .upcoming = slab_of_panel(column + panel_columns_, term, terms)},
                      cpu_.cores_for(op_.a.dtype(), op_.b.dtype()));
        if (term + terms == product_.k) finish(sums, row, column, extent, bias_buffer);
      }
    }
  }

  const Cpu& cpu_;
  const op::Matmul& op_;
  const op::Matmul::Product& product_;
  /// Near equal for all blocks, so that threads finish together.
  std::int64_t block_rows_;
  std::int64_t panel_columns_;
  internal::Storage packed_b_;
};

}  // namespace

void execute(const Cpu& cpu, const op::Matmul& op) {
  allocate_over(cpu, op.out, op.accumulator);
  const std::int64_t products = std::ssize(op.products);
  const std::int64_t product_cost =
      (op.a.size_bytes() + op.b.size_bytes() + op.out.size_bytes()) / products;
  parallel_each(products, product_cost, [&](std::int64_t index) {
    const op::Matmul::Product& product = op.products[index];
    if (product.m > 0 && product.n > 0) Gemm(cpu, op, product).run();
  });
}

}  // namespace twinrank::simulate
