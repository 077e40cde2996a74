// A block takes a tile of 128 x 256, and each of its warps 64 x 64 of that. Operands pass through
// shared memory in slabs of 32 terms, three of which are on their way while one is multiplied.

#include "kernels/cores/shared_tile.cuh"
#include "kernels/product_tiles.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kCoreTileRows = 128;
constexpr int kCoreTileColumns = 256;
constexpr int kCoreSlabTerms = 2 * kSquareSide;
constexpr int kStages = 4;
constexpr int kWarpSquares = 4;
constexpr int kWarpSide = kWarpSquares * kSquareSide;

using CoreTiles = ProductTiles<kCoreTileRows, kCoreTileColumns>;
using WarpSums = std::array<std::array<Square, kWarpSquares>, kWarpSquares>;

TWINRANK_DEVICE int warp_row() { return warp_index() / (kCoreTileColumns / kWarpSide) * kWarpSide; }
TWINRANK_DEVICE int warp_column() {
  return warp_index() % (kCoreTileColumns / kWarpSide) * kWarpSide;
}

/// The rows or columns of an operand that one tile needs.
template <int kExtent, Contiguous kContiguous>
struct Strip {
  using Slab =
      std::conditional_t<kContiguous == Contiguous::terms, SharedTile<kExtent, kCoreSlabTerms>,
                         SharedTile<kCoreSlabTerms, kExtent>>;

  TWINRANK_DEVICE Strip(Typed matrix, Index first, Index extent, Index terms)
      : next(kContiguous == Contiguous::terms
                 ? Window{halves_of(matrix, first * terms), terms, extent - first, terms}
                 : Window{halves_of(matrix, first), extent, terms, extent - first}) {}

  TWINRANK_DEVICE void start_next_copy(Slab& to) {
    to.start_copy(next);
    next.data += kCoreSlabTerms * (kContiguous == Contiguous::terms ? 1 : next.stride);
    (kContiguous == Contiguous::terms ? next.columns : next.rows) -= kCoreSlabTerms;
  }

  Window next;
};

template <typename Format, Contiguous kLeft, Contiguous kRight>
class Pipeline {
 public:
  using Left = Strip<kCoreTileRows, kLeft>;
  using Right = Strip<kCoreTileColumns, kRight>;

  struct Stage {
    typename Left::Slab left;
    typename Right::Slab right;
  };
  using Stages = std::array<Stage, kStages>;

  TWINRANK_DEVICE Pipeline(const Matmul& op, const ProductTile& tile)
      : left_(from(op.a, tile.product.a_start), tile.row, tile.product.m, tile.product.k),
        right_(from(op.b, tile.product.b_start), tile.column, tile.product.n, tile.product.k),
        // With no terms there is still one instruction, of zeros.
        slabs_(most(divide_up(tile.product.k, kCoreSlabTerms), 1)),
        has_work_(tile.row + warp_row() < tile.product.m &&
                  tile.column + warp_column() < tile.product.n) {}

  /// Fragments are read a step ahead, so that the cores have work on both sides of the barrier.
  TWINRANK_DEVICE void add_to(WarpSums& sums) {
#pragma unroll 1
    for (int slab = 0; slab < kStages - 1; ++slab) start_copies(slab);
    await_copies<kStages - 2>();
    Fragments first = fragments(0, 0);
#pragma unroll 1
    for (Index slab = 0; slab < slabs_; ++slab) {
      const Fragments second = fragments(slab, kSquareSide);
      add_step(sums, first);
      start_copies(slab + kStages - 1);
      await_copies<kStages - 2>();
      first = fragments(slab + 1, 0);
      add_step(sums, second);
    }
    await_copies();
  }

 private:
  struct Fragments {
    std::array<Operands, kWarpSquares> left, right;
  };

  static TWINRANK_DEVICE Stage& stage_of(Index slab) {
    return dynamic_shared_memory<Stages>()[static_cast<unsigned>(slab) % kStages];
  }

  TWINRANK_DEVICE void start_copies(Index slab) {
    if (slab < slabs_) {
      left_.start_next_copy(stage_of(slab).left);
      right_.start_next_copy(stage_of(slab).right);
    }
    commit_copies();
  }

  static TWINRANK_DEVICE Fragments fragments(Index slab, int term) {
    Stage& stage = stage_of(slab);
    Fragments step{};
    repeat<kWarpSquares>([&](int i) {
      step.left[i] = stage.left.template left<kLeft>(warp_row() + (i * kSquareSide), term);
      step.right[i] = stage.right.template right<kRight>(warp_column() + (i * kSquareSide), term);
    });
    return step;
  }

  TWINRANK_DEVICE void add_step(WarpSums& sums, const Fragments& step) const {
    if (!has_work_) return;
    repeat<kWarpSquares>([&](int i) {
      repeat<kWarpSquares>(
          [&](int j) { multiply<Format>(sums[i][j], step.left[i], step.right[j]); });
    });
  }

  Left left_;
  Right right_;
  Index slabs_;
  bool has_work_;
};

/// A row of a warp's squares goes through shared memory on its way to global memory. That
/// makes the accesses whole lines, and leaves one copy of the code for every type.
class Staging {
 public:
  TWINRANK_DEVICE Staging(const ProductTile& tile, int square)
      : product_(tile.product),
        row_(tile.row + warp_row() + (Index{square} * kSquareSide)),
        column_(tile.column + warp_column()) {}

  TWINRANK_DEVICE bool is_inside() const { return row_ < product_.m && column_ < product_.n; }

  static TWINRANK_DEVICE void take(const std::array<Square, kWarpSquares>& sums) {
    repeat<kWarpSquares * 8>([&](int n) {
      place(square_row(n % 8), (n / 8 * kSquareSide) + square_column(n % 8)) = sums[n / 8][n % 8];
    });
    __syncwarp();
  }

  /// Calls `body(sum, its element of the result, its column)`.
  template <typename Body>
  TWINRANK_DEVICE void each_element(const Body& body) const {
    const auto rows = static_cast<int>(least(product_.m - row_, kSquareSide));
#pragma unroll 1
    for (int j = lane_index(); j < least(product_.n - column_, kWarpSide); j += kWarpLanes) {
      Index element = product_.out_start + (row_ * product_.n) + column_ + j;
#pragma unroll 1
      for (int i = 0; i < rows; ++i, element += product_.n) body(place(i, j), element, column_ + j);
    }
    __syncwarp();
  }

 private:
  static TWINRANK_DEVICE float& place(int row, int column) {
    // The padding staggers the banks.
    using Rows = std::array<std::array<float, kWarpSide + 8>, kSquareSide>;
    using Warps = std::array<Rows, kBlockThreads / kWarpLanes>;
    return dynamic_shared_memory<Warps>()[warp_index()][row][column];
  }

  const Product& product_;
  Index row_;
  Index column_;
};

/// Straight into the registers, so that all the loads are on their way at once.
TWINRANK_DEVICE void load_accumulator(const float* accumulator, const ProductTile& tile,
                                      WarpSums& sums) {
  const Product& product = tile.product;
  const Index first_column = tile.column + warp_column();
  const auto columns = static_cast<int>(least(product.n - first_column, kWarpSide));
  repeat<2 * kWarpSquares>([&](int own_row) {
    const Index row = tile.row + warp_row() + row_of_half(own_row);
    if (row >= product.m) return;
    const float* values = accumulator + product.out_start + (row * product.n) + first_column;
    repeat<kWarpSquares * 8>([&](int n) {
      const int column = (n / 8 * kSquareSide) + square_column(n % 8);
      if (half_of(n) == own_row % 2 && column < columns)
        sums[own_row / 2][n / 8][n % 8] = values[column];
    });
  });
}

TWINRANK_DEVICE void store_result(const Matmul& op, const ProductTile& tile, WarpSums& sums) {
  repeat<kWarpSquares>([&](int i) {
    const Staging staging(tile, i);
    if (!staging.is_inside()) return;
    Staging::take(sums[i]);
    staging.each_element([&](float sum, Index element, Index column) {
      if (op.bias.data != nullptr) sum += load(op.bias, tile.product.bias_start + column);
      store(op.out, element, sum);
    });
  });
}

template <typename Format, Contiguous kLeft, Contiguous kRight>
__global__ void __launch_bounds__(kBlockThreads, 1) multiply_on_cores(Matmul op, CoreTiles tiles) {
  const ProductTile tile = tiles.of_this_block();
  WarpSums sums{};
  if (op.accumulator.data != nullptr)
    load_accumulator(static_cast<const float*>(op.accumulator.data), tile, sums);
  Pipeline<Format, kLeft, kRight>(op, tile).add_to(sums);
  store_result(op, tile, sums);
}

template <typename Format>
auto core_kernel_for(const Matmul& op) {
  using enum Contiguous;
  if (op.transpose_a) {
    return op.transpose_b ? multiply_on_cores<Format, extent, terms>
                          : multiply_on_cores<Format, extent, extent>;
  }
  return op.transpose_b ? multiply_on_cores<Format, terms, terms>
                        : multiply_on_cores<Format, terms, extent>;
}

Matmul with_float32_accumulator(Queue& queue, Matmul op, const std::vector<Product>& products) {
  if (op.accumulator.data == nullptr || op.accumulator.dtype == DType::float32) return op;
  Index elements = 0;
  for (const Product& each : products)
    elements = most(elements, each.out_start + (each.m * each.n));
  const Typed widened{queue.scratch<float>(elements)};
  convert(queue, elements, op.accumulator, widened);
  op.accumulator = widened;
  return op;
}

}  // namespace

void matmul_on_cores(Queue& queue, const Matmul& operands, const std::vector<Product>& products) {
  const CoreTiles tiles(queue, products);
  visit_mma_format(operands.a.dtype, [&]<typename Format>(Format) {
    using Stages = typename Pipeline<Format, Contiguous::terms, Contiguous::terms>::Stages;
    launch(queue, core_kernel_for<Format>(operands), tiles.grid(queue), kBlockThreads,
           sizeof(Stages), with_float32_accumulator(queue, operands, products), tiles);
  });
}

}  // namespace twinrank::cuda::kernels
