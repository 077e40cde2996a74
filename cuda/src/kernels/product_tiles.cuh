#pragma once

// One launch computes every product of a group, with a block for each tile of their results.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {

struct PlacedProduct {
  Product product;
  Index tiles_before;
};

/// A block's share of the work.
struct ProductTile {
  Product product;
  Index row, column;
};

template <int kTileRows, int kTileColumns>
class ProductTiles {
 public:
  ProductTiles(Queue& queue, const std::vector<Product>& products) {
    std::vector<PlacedProduct> placed;
    for (const Product& product : products) {
      if (product.m == 0 || product.n == 0) continue;
      placed.push_back({product, tiles_});
      tiles_ += divide_up(product.m, kTileRows) * divide_up(product.n, kTileColumns);
    }
    products_ = std::ssize(placed);
    if (products_ == 1) only_ = placed.front();
    if (products_ > 1) table_ = queue.upload(placed);
  }

  dim3 grid(const Queue& queue) const { return grid_of_tiles(queue, tiles_); }

  TWINRANK_DEVICE ProductTile of_this_block() const {
    // Tiles are taken down strips of this height, so that blocks that run together share operands.
    constexpr Index kStripTiles = 8;
    const auto has_begun = [&](Index i) { return table_[i].tiles_before <= blockIdx.x; };
    PlacedProduct placed = only_;
    if (products_ > 1) placed = table_[count_leading(products_, has_begun) - 1];
    const Index tile = blockIdx.x - placed.tiles_before;
    const Index tiles_a_strip = kStripTiles * divide_up(placed.product.n, kTileColumns);
    const Index top = tile / tiles_a_strip * kStripTiles;
    const Index height = least(divide_up(placed.product.m, kTileRows) - top, kStripTiles);
    const Index within = tile % tiles_a_strip;
    return {placed.product, (top + (within % height)) * kTileRows, within / height * kTileColumns};
  }

 private:
  /// A lone product travels with the launch, and needs no table.
  PlacedProduct only_{};
  const PlacedProduct* table_ = nullptr;
  Index products_ = 0;
  Index tiles_ = 0;
};

}  // namespace twinrank::cuda::kernels
