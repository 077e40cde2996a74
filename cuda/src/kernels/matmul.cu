// A block takes a tile of 128 x 128, and a thread 8 x 8 of it, twice over: the chains in progress,
// and their totals.

#include "kernels/product_tiles.cuh"
#include "kernels/tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kTileSide = 128;

using Totals = Patch<kTileSide, kTileSide>;
using SquareTiles = ProductTiles<kTileSide, kTileSide>;

/// The rows or columns of a matrix from `first` on, of `extent` in all.
template <Contiguous kContiguous>
TWINRANK_DEVICE Panel panel_of(Typed matrix, Index first, Index extent, Index terms) {
  if constexpr (kContiguous == Contiguous::terms) {
    return {from(matrix, first * terms), terms, extent - first, terms};
  } else {
    return {from(matrix, first), extent, extent - first, terms};
  }
}

/// Calls `body(total, its element of the result, its column)` for those inside the result.
/// Registers cannot be indexed, so the rows rotate past one copy of the code. Eight copies, each
/// with a case for every type, would be most of the kernel.
template <typename Body>
TWINRANK_DEVICE void each_inside(Totals& totals, const ProductTile& tile, const Body& body) {
  const Product& product = tile.product;
#pragma unroll 1
  for (int i = 0; i < Totals::kRows; ++i) {
    auto values = totals.values.front();
    const Index row = tile.row + tile_row(i);
    repeat<Totals::kColumns>([&](int j) {
      const Index column = tile.column + tile_column(j);
      if (row < product.m && column < product.n) {
        body(values[j], product.out_start + (row * product.n) + column, column);
      }
    });
    repeat<Totals::kRows - 1>([&](int next) { totals.values[next] = totals.values[next + 1]; });
    totals.values.back() = values;
  }
}

template <Contiguous kLeft, Contiguous kRight>
__global__ void __launch_bounds__(kBlockThreads, 1) multiply_tiles(Matmul op, SquareTiles tiles) {
  __shared__ SlabBuffers<kTileSide, kTileSide> buffers;
  const ProductTile tile = tiles.of_this_block();
  const Product& product = tile.product;
  Totals totals;
  if (op.accumulator.data != nullptr) {
    each_inside(totals, tile,
                [&](float& total, Index element, Index) { total = load(op.accumulator, element); });
  }
  add_dot_products<kLeft, kRight>(
      totals, panel_of<kLeft>(from(op.a, product.a_start), tile.row, product.m, product.k),
      panel_of<kRight>(from(op.b, product.b_start), tile.column, product.n, product.k), buffers);
  each_inside(totals, tile, [&](float total, Index element, Index column) {
    if (op.bias.data != nullptr) total += load(op.bias, product.bias_start + column);
    store(op.out, element, total);
  });
}

template <Contiguous kLeft>
auto kernel_for(bool transpose_b) {
  return transpose_b ? multiply_tiles<kLeft, Contiguous::terms>
                     : multiply_tiles<kLeft, Contiguous::extent>;
}

}  // namespace

void matmul(Queue& queue, const Matmul& operands, const std::vector<Product>& products) {
  const SquareTiles tiles(queue, products);
  launch(queue,
         operands.transpose_a ? kernel_for<Contiguous::extent>(operands.transpose_b)
                              : kernel_for<Contiguous::terms>(operands.transpose_b),
         tiles.grid(queue), kBlockThreads, 0, operands, tiles);
}

}  // namespace twinrank::cuda::kernels
