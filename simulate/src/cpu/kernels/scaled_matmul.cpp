// The scaled GEMM of FP8 operands, y[m, n] = x[m, k] weight[n, k]^T.
//
// The weight is converted to float32 once, and packed into panels of kStripColumns outputs. Each
// task converts a band of x's rows, and multiplies the band by one panel after another, in chains
// of 128 terms. None of the band or panel sizes affects the bits of the result.

#include <algorithm>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;
using internal::kScaleBlock;
using internal::round_up;

/// A task converts its band of x once for this many outputs, which makes that cost negligible.
constexpr std::int64_t kBandColumns = 1024;

/// Bands are nearly equal, so that the threads finish together. A very long K gets thinner bands,
/// which keeps a band near 16 MiB.
std::int64_t band_rows_for(const op::ScaledMatmul::Product& product) {
  const std::int64_t most = std::clamp<std::int64_t>((1 << 22) / (product.k + 1), 6, 96);
  return divide_up(product.m, divide_up(product.m, most));
}

class ScaledGemm {
 public:
  ScaledGemm(const Cpu& cpu, const op::ScaledMatmul& op, const op::ScaledMatmul::Product& product)
      : cpu_(cpu),
        op_(op),
        gemm_(product),
        tensor_cores_(cpu.tensor_cores_for(op.x.values.dtype(), op.weight.values.dtype())),
        band_rows_(band_rows_for(product)),
        panel_columns_(std::min(kStripColumns, round_up(product.n, kMaxLanes))),
        packed_weight_(cpu.memory.allocate(round_up(product.n, panel_columns_) * product.k *
                                           std::int64_t{sizeof(float)})) {}

  void run() const {
    parallel_each(divide_up(gemm_.n, panel_columns_), /*item_cost=*/gemm_.k * panel_columns_ * 4,
                  [&](std::int64_t panel) { pack_panel(panel * panel_columns_); });
    const std::int64_t bands = divide_up(gemm_.m, band_rows_);
    const std::int64_t band_cost = band_rows_ * std::min(gemm_.n, kBandColumns) * gemm_.k / 4;
    parallel_each(bands * divide_up(gemm_.n, kBandColumns), band_cost, [&](std::int64_t task) {
      multiply_band(task % bands * band_rows_, task / bands * kBandColumns);
    });
  }

 private:
  using Accumulation = op::ScaledMatmul::Accumulation;

  /// One band of x against one panel of the weight, with the buffers that their product needs.
  struct Tile {
    std::int64_t row = 0;
    std::int64_t column = 0;
    Extent extent;
    FloatTile x;
    FloatTile chain;
    FloatTile sums;
    std::span<float> weight_scales;
    std::span<float> bias;
  };

  /// [k, panel_columns_], for the panel that starts at `column`.
  FloatTile panel(std::int64_t column) const {
    return {reinterpret_cast<float*>(packed_weight_.get()) + (column * gemm_.k), panel_columns_};
  }

  /// The operand's rows from `row`, and its columns from this GEMM's first.
  StoredTile rows_from(const Operand& values, std::int64_t row) const {
    return rows_of(values, values.dim(-1)).from(row, gemm_.first_k);
  }

  void pack_panel(std::int64_t column) const {
    const std::int64_t columns = std::min(panel_columns_, gemm_.n - column);
    // The microkernels read whole vectors, so the last panel is padded with zeros.
    if (columns < panel_columns_) std::fill_n(panel(column).data, gemm_.k * panel_columns_, 0.0F);
    cpu_.simd.widen_transposed(
        rows_from(op_.weight.values, (gemm_.weight_matrix * gemm_.n) + column), panel(column),
        {columns, gemm_.k});
  }

  void multiply_band(std::int64_t row, std::int64_t first_column) const {
    const std::int64_t rows = std::min(band_rows_, gemm_.m - row);
    Scratch scratch;
    Tile tile{.row = row,
              .x = scratch.tile({rows, gemm_.k}),
              .chain = scratch.tile({rows, panel_columns_}),
              .sums = scratch.tile({rows, panel_columns_}),
              .weight_scales = scratch.row(panel_columns_),
              .bias = scratch.row(panel_columns_)};
    cpu_.simd.widen(rows_from(op_.x.values, gemm_.first_row + row), tile.x, {rows, gemm_.k});
    const std::int64_t end = std::min(gemm_.n, first_column + kBandColumns);
    for (tile.column = first_column; tile.column < end; tile.column += panel_columns_) {
      tile.extent = {rows, std::min(panel_columns_, end - tile.column)};
      accumulate(tile);
      finish(tile);
    }
  }

  /// Sets `to` to the unscaled product over `terms` values of k.
  void multiply(const Tile& tile, std::int64_t first_k, std::int64_t terms, FloatTile to) const {
    const BlockGemm gemm{.a = tile.x.from(0, first_k),
                         .b = panel(tile.column).from(first_k),
                         .c = to,
                         .extent = tile.extent,
                         .k = terms};
    if (tensor_cores_) {
      cpu_.simd.float8_gemm(gemm, *tensor_cores_);
    } else {
      cpu_.simd.portable_gemm(gemm);
    }
  }

  void accumulate(const Tile& tile) const {
    if (op_.accumulation == Accumulation::fast && tensor_cores_) {
      multiply(tile, /*first_k=*/0, gemm_.k, tile.sums);
      return;
    }
    std::fill_n(tile.sums.data, tile.extent.rows * tile.sums.stride, 0.0F);
    const bool scales_chains = op_.accumulation == Accumulation::block_scaled;
    for (std::int64_t k = 0; k < gemm_.k; k += kScaleBlock) {
      multiply(tile, k, std::min<std::int64_t>(kScaleBlock, gemm_.k - k), tile.chain);
      if (scales_chains) load_weight_scales(tile, k);
      for (std::int64_t r = 0; r < tile.extent.rows; ++r) {
        if (scales_chains) {
          cpu_.simd.add_scaled_by_both(sums_of(tile, r), tile.chain.row(r),
                                       x_scale(tile.row + r, k), tile.weight_scales.data());
        } else {
          cpu_.simd.add(sums_of(tile, r), tile.chain.row(r));
        }
      }
    }
  }

  /// The epilogue: applies scales that do not change along K, adds the bias, and rounds.
  void finish(const Tile& tile) const {
    const bool is_scaled = op_.accumulation == Accumulation::block_scaled;
    if (!is_scaled) load_weight_scales(tile, /*k=*/0);
    if (op_.bias) {
      load(cpu_, op_.bias, gemm_.bias_start + tile.column, tile.bias.first(tile.extent.columns));
    }
    for (std::int64_t r = 0; r < tile.extent.rows; ++r) {
      if (!is_scaled) {
        cpu_.simd.scale_by_both(sums_of(tile, r), x_scale(tile.row + r, /*k=*/0),
                                tile.weight_scales.data());
      }
      if (op_.bias) cpu_.simd.add(sums_of(tile, r), tile.bias.data());
    }
    cpu_.simd.narrow(tile.sums,
                     rows_of(op_.out, gemm_.n).from(tile.row, gemm_.out_start + tile.column),
                     tile.extent);
  }

  static std::span<float> sums_of(const Tile& tile, std::int64_t row) {
    return {tile.sums.row(row), static_cast<std::size_t>(tile.extent.columns)};
  }

  float x_scale(std::int64_t row, std::int64_t k) const {
    const std::int64_t index = op_.x.layout.index(0, gemm_.first_row + row, gemm_.first_k + k);
    return op_.x.scales.data_as<float>()[index];
  }

  void load_weight_scales(const Tile& tile, std::int64_t k) const {
    const auto* scales = op_.weight.scales.data_as<float>();
    for (std::int64_t j = 0; j < tile.extent.columns; ++j) {
      tile.weight_scales[j] =
          scales[op_.weight.layout.index(gemm_.weight_matrix, tile.column + j, gemm_.first_k + k)];
    }
  }

  const Cpu& cpu_;
  const op::ScaledMatmul& op_;
  const op::ScaledMatmul::Product& gemm_;
  std::optional<TensorCores> tensor_cores_;
  std::int64_t band_rows_;
  std::int64_t panel_columns_;
  internal::Storage packed_weight_;
};

}  // namespace

void execute(const Cpu& cpu, const op::ScaledMatmul& op) {
  allocate(cpu, op.out);
  const std::int64_t products = std::ssize(op.products);
  const std::int64_t all_bytes =
      op.x.values.size_bytes() + op.weight.values.size_bytes() + op.out.size_bytes();
  parallel_each(products, all_bytes / products, [&](std::int64_t index) {
    const op::ScaledMatmul::Product& product = op.products[index];
    if (product.m > 0 && product.n > 0) ScaledGemm(cpu, op, product).run();
  });
}

}  // namespace twinrank::simulate
