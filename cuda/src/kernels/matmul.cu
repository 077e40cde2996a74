// One launch computes every product of a group. A block takes a tile of 128 x 128, and a thread
// 8 x 8 of it, twice over: the chains in progress, and their totals.

#include "kernels/tile.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kTileSide = 128;
/// Tiles are taken down strips of this height, so that blocks that run together share operands.
constexpr Index kStripTiles = 8;

using Totals = Patch<kTileSide, kTileSide>;

struct PlacedProduct {
  Product product;
  Index tiles_before;
};

/// A lone product travels with the launch, and needs no table.
struct Products {
  PlacedProduct first;
  const PlacedProduct* table;
  Index count;
};

/// A block's share of the work.
struct Tile {
  Product product;
  Index row, column;
};

TWINRANK_DEVICE Tile tile_of_block(const Products& products) {
  const auto has_begun = [&](Index i) { return products.table[i].tiles_before <= blockIdx.x; };
  PlacedProduct placed = products.first;
  if (products.count > 1) placed = products.table[count_leading(products.count, has_begun) - 1];
  const Index tile = blockIdx.x - placed.tiles_before;
  const Index tiles_a_strip = kStripTiles * divide_up(placed.product.n, kTileSide);
  const Index top = tile / tiles_a_strip * kStripTiles;
  const Index height = least(divide_up(placed.product.m, kTileSide) - top, kStripTiles);
  const Index within = tile % tiles_a_strip;
  return {placed.product, (top + (within % height)) * kTileSide, within / height * kTileSide};
}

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
TWINRANK_DEVICE void each_inside(Totals& totals, const Tile& tile, const Body& body) {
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
__global__ void __launch_bounds__(kBlockThreads, 1) multiply_tiles(Matmul op, Products products) {
  __shared__ SlabBuffers<kTileSide, kTileSide> buffers;
  const Tile tile = tile_of_block(products);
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
  std::vector<PlacedProduct> placed;
  Index tiles = 0;
  for (const Product& product : products) {
    if (product.m == 0 || product.n == 0) continue;
    placed.push_back({product, tiles});
    tiles += divide_up(product.m, kTileSide) * divide_up(product.n, kTileSide);
  }
  if (placed.empty()) return;
  const Products all{placed.front(), placed.size() > 1 ? queue.upload(placed) : nullptr,
                     std::ssize(placed)};
  launch(queue,
         operands.transpose_a ? kernel_for<Contiguous::extent>(operands.transpose_b)
                              : kernel_for<Contiguous::terms>(operands.transpose_b),
         grid_of_tiles(queue, tiles), kBlockThreads, 0, operands, all);
}

}  // namespace twinrank::cuda::kernels
