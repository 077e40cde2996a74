// A cache-blocked GEMM, C[m, n] = A[m, k] B[k, n].
//
// B is converted to float32 once, and packed into column panels as wide as a register tile. Each
// task computes one block of C. The task converts a slab of A (the block's rows, by up to
// kSlabK of K), and multiplies the slab by one panel after another. The slab and the current
// panel stay in the L2 cache. None of the block sizes affects the bits of the result.

#include <algorithm>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;
using internal::round_up;

/// With kSlabK, this keeps a slab of A within 576 KiB.
constexpr std::int64_t kMaxBlockRows = 144;
/// The height of a register tile. A block's height is a multiple of this.
constexpr std::int64_t kRowMultiple = 6;
/// A task converts its slabs of A once for this many columns, which makes that cost negligible.
constexpr std::int64_t kBlockColumns = 1024;
/// A dot product is defined as a sum of partial sums of kChainTerms terms each. A slab holds a
/// whole number of those, so that the slabs do not change the order of summation.
constexpr std::int64_t kSlabK = std::int64_t{4} * portable::kChainTerms;

std::int64_t panel_columns_for(const Cpu& cpu, const op::Matmul& op) {
  return cpu.tensor_cores_for(op.a.dtype(), op.b.dtype()) ? kStripColumns : cpu.simd.panel_columns;
}

class Gemm {
 public:
  Gemm(const Cpu& cpu, const op::Matmul& op, const op::Matmul::Product& product)
      : cpu_(cpu),
        op_(op),
        gemm_(product),
        block_rows_(
            round_up(divide_up(product.m, divide_up(product.m, kMaxBlockRows)), kRowMultiple)),
        panel_columns_(std::min(panel_columns_for(cpu, op), round_up(product.n, kMaxLanes))),
        packed_b_(cpu.memory.allocate(round_up(product.n, panel_columns_) * product.k *
                                      std::int64_t{sizeof(float)})) {}

  void run() const {
    const std::int64_t panels = divide_up(gemm_.n, panel_columns_);
    parallel_each(panels, /*item_cost=*/gemm_.k * panel_columns_ * 4,
                  [&](std::int64_t panel) { pack_panel(panel * panel_columns_); });

    const std::int64_t row_blocks = divide_up(gemm_.m, block_rows_);
    const std::int64_t block_cost =
        block_rows_ * std::min(gemm_.n, kBlockColumns) * gemm_.k / kMaxLanes;
    parallel_each(
        row_blocks * divide_up(gemm_.n, kBlockColumns), block_cost, [&](std::int64_t block) {
          gemm_block(block % row_blocks * block_rows_, block / row_blocks * kBlockColumns);
        });
  }

 private:
  /// [k, panel_columns_], for the panel that starts at `column`.
  FloatTile panel(std::int64_t column) const {
    return {reinterpret_cast<float*>(packed_b_.get()) + (column * gemm_.k), panel_columns_};
  }

  /// The rows of a panel that one slab multiplies, for prefetching. Empty past the last panel.
  std::span<const float> slab_of_panel(std::int64_t column, std::int64_t first_k,
                                       std::int64_t slab_k) const {
    if (column >= gemm_.n) return {};
    return {panel(column).row(first_k), static_cast<std::size_t>(slab_k * panel_columns_)};
  }

  void pack_panel(std::int64_t column) const {
    const std::int64_t columns = std::min(panel_columns_, gemm_.n - column);
    // The microkernel reads whole vectors, so the last panel is padded with zeros.
    if (columns < panel_columns_) {
      std::fill_n(panel(column).data, gemm_.k * panel_columns_, 0.0F);
    }
    if (op_.transpose_b) {
      const StoredTile b = rows_of(op_.b, gemm_.k).from(column, gemm_.b_start);
      cpu_.simd.widen_transposed(b, panel(column), {columns, gemm_.k});
    } else {
      const StoredTile b = rows_of(op_.b, gemm_.n).from(0, gemm_.b_start + column);
      cpu_.simd.widen(b, panel(column), {gemm_.k, columns});
    }
  }

  /// Converts one slab of A to a row-major float32 tile.
  void load_a(std::int64_t row, std::int64_t first_k, Extent extent, FloatTile to) const {
    if (op_.transpose_a) {
      const StoredTile a = rows_of(op_.a, gemm_.m).from(first_k, gemm_.a_start + row);
      cpu_.simd.widen_transposed(a, to, {extent.columns, extent.rows});
    } else {
      cpu_.simd.widen(rows_of(op_.a, gemm_.k).from(row, gemm_.a_start + first_k), to, extent);
    }
  }

  /// A view of `x`, which is the output or the accumulator, starting at `row` and `column` of C.
  StoredTile result_in(const Operand& x, std::int64_t row, std::int64_t column) const {
    return rows_of(x, gemm_.n).from(row, gemm_.out_start + column);
  }

  /// The epilogue: adds the bias, and rounds to the output's type.
  void finish(FloatTile sums, std::int64_t row, std::int64_t column, Extent extent,
              std::span<float> bias_buffer) const {
    if (op_.bias) {
      const float* bias = load_or_view(cpu_, op_.bias, gemm_.bias_start + column,
                                       bias_buffer.first(extent.columns));
      for (std::int64_t r = 0; r < extent.rows; ++r) {
        cpu_.simd.add({sums.row(r), static_cast<std::size_t>(extent.columns)}, bias);
      }
    }
    cpu_.simd.narrow(sums, result_in(op_.out, row, column), extent);
  }

  void gemm_block(std::int64_t row, std::int64_t first_column) const {
    const std::int64_t rows = std::min(block_rows_, gemm_.m - row);
    const std::int64_t columns = std::min(kBlockColumns, gemm_.n - first_column);
    // If K fits in one slab, each panel is finished before the next starts, so all panels can share
    // one buffer of accumulators.
    const bool one_slab = gemm_.k <= kSlabK;
    Scratch scratch;
    const FloatTile a = scratch.tile({rows, std::min(kSlabK, gemm_.k)});
    float* all_sums = scratch.row(rows * round_up(one_slab ? 1 : columns, panel_columns_)).data();
    const std::span<float> bias_buffer = scratch.row(panel_columns_);

    // K = 0 still runs one empty slab, which writes the output.
    for (std::int64_t first_k = 0; first_k == 0 || first_k < gemm_.k; first_k += kSlabK) {
      const std::int64_t slab_k = std::min(kSlabK, gemm_.k - first_k);
      const bool from_zero = first_k == 0 && !op_.accumulator;
      load_a(row, first_k, {rows, slab_k}, a);
      for (std::int64_t offset = 0; offset < columns; offset += panel_columns_) {
        const std::int64_t column = first_column + offset;
        const Extent extent{rows, std::min(panel_columns_, columns - offset)};
        const FloatTile sums{all_sums + (one_slab ? 0 : offset * rows), panel_columns_};
        if (first_k == 0 && op_.accumulator) {
          cpu_.simd.widen(result_in(op_.accumulator, row, column), sums, extent);
        }
        cpu_.run_gemm({.a = a,
                       .b = panel(column).from(first_k),
                       .c = sums,
                       .extent = extent,
                       .k = slab_k,
                       .start = from_zero ? BlockGemm::Start::zero : BlockGemm::Start::c,
                       .upcoming = slab_of_panel(column + panel_columns_, first_k, slab_k)},
                      cpu_.tensor_cores_for(op_.a.dtype(), op_.b.dtype()));
        if (first_k + slab_k == gemm_.k) finish(sums, row, column, extent, bias_buffer);
      }
    }
  }

  const Cpu& cpu_;
  const op::Matmul& op_;
  const op::Matmul::Product& gemm_;
  /// Chosen to make all blocks nearly equal, so that the threads finish together.
  std::int64_t block_rows_;
  std::int64_t panel_columns_;
  internal::Storage packed_b_;
};

}  // namespace

// A batched or grouped matmul has several products, each of which is a GEMM of its own.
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
