// Conversions to and from FP8 with scales. They work on tiles of 128 x 128, in which each row has
// one scale under every kind of scaling.

#include <algorithm>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::simulate {
namespace {

using internal::kScaleBlock;

/// One tile of FP8 values [..., rows, columns].
struct ScaleTile {
  /// The same tile in a tensor of that shape.
  StoredTile in(const Operand& x) const {
    return rows_of(x, x.dim(-1)).from((matrix * x.dim(-2)) + row, column);
  }
  /// The transposed tile in a tensor [..., columns, rows].
  StoredTile in_transposed(const Operand& x) const {
    return rows_of(x, x.dim(-1)).from((matrix * x.dim(-2)) + column, row);
  }
  std::span<float> row_of(FloatTile buffer, std::int64_t r) const {
    return {buffer.row(r), static_cast<std::size_t>(extent.columns)};
  }
  std::int64_t scale_index(const op::ScaledOperand& x, std::int64_t r) const {
    return x.layout.index(matrix, row + r, column);
  }

  std::int64_t matrix = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
  Extent extent;
};

std::vector<ScaleTile> scale_tiles_of(const Operand& values) {
  const std::int64_t rows = values.dim(-2);
  const std::int64_t columns = values.dim(-1);
  const std::int64_t matrices = rows * columns == 0 ? 0 : values.elements() / (rows * columns);
  std::vector<ScaleTile> tiles;
  for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
    for (std::int64_t row = 0; row < rows; row += kScaleBlock) {
      for (std::int64_t column = 0; column < columns; column += kScaleBlock) {
        const Extent extent{std::min<std::int64_t>(kScaleBlock, rows - row),
                            std::min<std::int64_t>(kScaleBlock, columns - column)};
        tiles.push_back({matrix, row, column, extent});
      }
    }
  }
  return tiles;
}

/// Calls `body(index, buffer)` for each tile in parallel, with a float32 buffer of the tile's size.
void for_each_scale_tile(const std::vector<ScaleTile>& tiles, const auto& body) {
  constexpr std::int64_t kTileCost = std::int64_t{4} * kScaleBlock * kScaleBlock;
  parallel_each(std::ssize(tiles), kTileCost, [&](std::int64_t index) {
    Scratch scratch;
    body(index, scratch.tile(tiles[index].extent));
  });
}

void load_unquantized(const Cpu& cpu, const op::Quantize& op, const ScaleTile& tile, FloatTile to) {
  if (op.transpose) {
    cpu.simd.widen_transposed(tile.in_transposed(op.x), to,
                              {tile.extent.columns, tile.extent.rows});
  } else {
    cpu.simd.widen(tile.in(op.x), to, tile.extent);
  }
}

void compute_scales(const Cpu& cpu, const op::Quantize& op, const std::vector<ScaleTile>& tiles) {
  // Tiles may share a scale, so each first finds its own rows' largest magnitudes.
  std::vector<std::vector<float>> amax_of_rows(tiles.size());
  for_each_scale_tile(tiles, [&](std::int64_t index, FloatTile buffer) {
    const ScaleTile& tile = tiles[index];
    load_unquantized(cpu, op, tile, buffer);
    amax_of_rows[index].resize(tile.extent.rows);
    for (std::int64_t r = 0; r < tile.extent.rows; ++r) {
      amax_of_rows[index][r] = cpu.simd.amax(tile.row_of(buffer, r));
    }
  });

  allocate(cpu, op.out.scales);
  const std::span scales(op.out.scales.data_as<float>(), op.out.scales.elements());
  std::ranges::fill(scales, 0.0F);
  for (std::size_t index = 0; index < tiles.size(); ++index) {
    for (std::int64_t r = 0; r < tiles[index].extent.rows; ++r) {
      float& amax = scales[tiles[index].scale_index(op.out, r)];
      amax = std::max(amax, amax_of_rows[index][r]);
    }
  }
  const float largest =
      internal::visit_float8(op.out.values.dtype(), [](auto codes) { return codes.largest(); });
  for (float& scale : scales) {
    scale = internal::scale_for_amax(scale, largest, op.power_of_two_scales);
  }
}

}  // namespace

void execute(const Cpu& cpu, const op::Quantize& op) {
  const std::vector<ScaleTile> tiles = scale_tiles_of(op.out.values);
  if (op.computes_scales) compute_scales(cpu, op, tiles);
  allocate(cpu, op.out.values);
  const auto* scales = op.out.scales.data_as<float>();
  for_each_scale_tile(tiles, [&](std::int64_t index, FloatTile buffer) {
    const ScaleTile& tile = tiles[index];
    load_unquantized(cpu, op, tile, buffer);
    for (std::int64_t r = 0; r < tile.extent.rows; ++r) {
      cpu.simd.divide(tile.row_of(buffer, r), scales[tile.scale_index(op.out, r)]);
    }
    cpu.simd.narrow(buffer, tile.in(op.out.values), tile.extent);
  });
}

void execute(const Cpu& cpu, const op::Dequantize& op) {
  const std::vector<ScaleTile> tiles = scale_tiles_of(op.x.values);
  allocate(cpu, op.out);
  const auto* scales = op.x.scales.data_as<float>();
  for_each_scale_tile(tiles, [&](std::int64_t index, FloatTile buffer) {
    const ScaleTile& tile = tiles[index];
    cpu.simd.widen(tile.in(op.x.values), buffer, tile.extent);
    for (std::int64_t r = 0; r < tile.extent.rows; ++r) {
      cpu.simd.scale(tile.row_of(buffer, r), scales[tile.scale_index(op.x, r)]);
    }
    cpu.simd.narrow(buffer, tile.in(op.out), tile.extent);
  });
}

}  // namespace twinrank::simulate
