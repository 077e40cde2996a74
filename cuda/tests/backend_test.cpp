// Tests of what is specific to the GPU back end: its options, its timing, its recovery from errors,
// and its limits. The operations' tests are shared with the simulator, and variants.cpp sets them
// up. A Description is the function that each rank runs.

#include "twinrank/cuda/backend.h"

#include <algorithm>

#include "operations/harness.h"
#include "support/twins.h"
#include "twinrank/core/float8.h"
#include "twinrank/core/routing.h"

namespace twinrank::test {
namespace {

using testing::ElementsAre;

/// All-reduces the ranks' indices, and passes the sum through the host with a `read` named "sum".
Tensors sum_of_ranks(const Rank& rank, const Tensors& /*in*/) {
  const Tensor sum = rank.world().all_reduce(rank.full({DType::int64, {1}}, rank.index()));
  return {{"sum", rank.upload(read(sum, "sum"))}};
}

TEST(GpuOptions, AreChecked) {
  EXPECT_THAT([] { cuda::Backend({.gpus = -1}); }, throws_saying<InputError>("gpus is -1"));
  EXPECT_THAT([] { cuda::Backend({.timeout = {}}); }, throws_saying<InputError>("timeout is 0"));
  EXPECT_THAT(
      [] {
        cuda::Backend(
            {.rendezvous = cuda::Rendezvous{.folder = ".", .process = 2, .processes = 2}});
      },
      throws_saying<InputError>("process 2 of 2"));
  EXPECT_THAT([] { cuda::Backend({.gpus = 9999}); },
              throws_saying<ResourceError>("9999 GPUs", "ask for fewer"));
}

// A timed run returns a Workload, from which the same run's time can be predicted. A prediction
// computes no values, so the Workload must replay what each rank read, as often as it is asked.
TEST(GpuMeasurement, ComesWithAWorkloadThatRepeatsTheReads) {
  const Problem problem{.inputs = std::vector<Arrays>(3)};
  EXPECT_FALSE(cuda::Backend().run(algorithm_of(sum_of_ranks), problem).measurement);
  const Results results =
      cuda::Backend({.gpus = 1, .timed_runs = 2}).run(algorithm_of(sum_of_ranks), problem);
  ASSERT_TRUE(results.measurement);
  const Measurement measurement = results.measurement.value_or(Measurement{});
  EXPECT_GT(measurement.time.count(), 0);
  EXPECT_EQ(measurement.device_count, 1);
  for (int again = 0; again < 2; ++again) {
    // Rank 2 read the sum 0 + 1 + 2.
    EXPECT_THAT(measurement.workload.host_read("sum", 2).integers(), ElementsAre(3));
  }
}

TEST(GpuBackend, StaysUsableAfterAFaultAndAcrossWorldSizes) {
  // Each rank gives the all-gather a different shape, which is a Fault.
  const Description mismatch = [](const Rank& rank, const Tensors& in) {
    sum_of_ranks(rank, in);
    return Tensors{{"y", rank.world().all_gather(rank.zeros({DType::float32, {rank.index()}}))}};
  };
  const cuda::Backend backend;
  EXPECT_THROW(run(std::vector<Arrays>(2), mismatch, backend), Fault);
  for (const int ranks : {2, 5, 2}) {
    EXPECT_THAT(run(std::vector<Arrays>(ranks), sum_of_ranks, backend).back().at("sum").integers(),
                ElementsAre(ranks * (ranks - 1) / 2));
  }
}

// The host may run 128 operations ahead of each GPU, and each rank here queues about 1,200.
TEST(GpuBackend, RunsMoreStepsThanTheEventQueueHolds) {
  const Description description = [](const Rank& rank, const Tensors&) {
    Tensor total = rank.zeros({DType::float32, {1}});
    for (int step = 0; step < 400; ++step) {
      total = add(rank.world().shift(total, 1), rank.full(total.type(), 1));
    }
    return Tensors{{"total", total}};
  };
  for (const auto& [name, backend] : world_variants()) {
    EXPECT_THAT(run(std::vector<Arrays>(2), description, *backend)[1].at("total").numbers(),
                ElementsAre(400))
        << name;
  }
}

// The tensor has 10 MB, and the pinned staging buffer has 4 MiB.
TEST(GpuBackend, UploadsMoreThanItsStagingBufferHolds) {
  const Array x = random_array("x", {DType::float32, {2'500'000}});
  expect_kernels_give({{"x", x}}, {{"x", x}}, [](const Tensors& in) { return in; });
}

// The copy kernels use the widest word that fits, which for these rows is a single byte.
TEST(GpuBackend, MovesRowsOfAnOddNumberOfBytes) {
  const auto bytes = [](const Shape& shape, const std::vector<int>& values) {
    return Array::build({DType::uint8, shape}, [&](std::span<std::byte> out) {
      std::ranges::transform(values, out.begin(), [](int x) { return static_cast<std::byte>(x); });
    });
  };
  const Arrays inputs{{"x", bytes({2, 3}, {1, 2, 3, 4, 5, 6})}, {"rows", integers({2, 1}, {1, 0})}};
  const Arrays wanted{{"swapped", bytes({3, 2}, {1, 4, 2, 5, 3, 6})},
                      {"dispatched", bytes({2, 3}, {4, 5, 6, 1, 2, 3})}};
  expect_kernels_give(wanted, inputs, [](const Tensors& in) {
    return Tensors{{"swapped", swap_leading_axes(in.at("x"))},
                   {"dispatched", dispatch(in.at("x"), in.at("rows"))}};
  });
}

TEST(GpuFloat8, IsRefusedUnderHopperWithoutWgmma) {
  if (tensor_core_arithmetics() == float8_arithmetics())
    GTEST_SKIP() << "only compute capability 10.x has hopper without its FP8";
  const Algorithm product = algorithm_of([](const Rank& rank, const Tensors&) {
    const Float8Tensor x = quantize(rank.zeros({DType::bfloat16, {2, 32}}),
                                    {DType::float8_e4m3fn, Scaling::tensorwise});
    return Tensors{{"y", scaled_matmul(x, x)}};
  });
  const auto run_under_hopper = [&] {
    cuda::Backend().run(product,
                        {.inputs = std::vector<Arrays>(1), .arithmetic = Arithmetic::hopper});
  };
  EXPECT_THAT(run_under_hopper,
              throws_saying<ResourceError>("hopper arithmetic for FP8", "compute capability 9.0"));
}

// With K = 0 and N = 0, the tensors take no memory.
TEST(GpuFloat8, NamesASizeThatIsTooLargeForWgmma) {
  if (float8_arithmetics().empty()) GTEST_SKIP() << "this GPU has no FP8 arithmetic";
  const Algorithm product = algorithm_of([](const Rank& rank, const Tensors&) {
    const auto with_rows = [&](std::int64_t rows) {
      return Float8Tensor(rank.zeros({DType::float8_e4m3fn, {rows, 0}}),
                          rank.full({DType::float32, {}}, 1), Scaling::tensorwise);
    };
    return Tensors{{"y", scaled_matmul(with_rows((std::int64_t{1} << 31) - 1023), with_rows(0))}};
  });
  const auto run_under_hopper = [&] {
    cuda::Backend().run(product,
                        {.inputs = std::vector<Arrays>(1), .arithmetic = Arithmetic::hopper});
  };
  EXPECT_THAT(run_under_hopper, throws_saying<ResourceError>("scaled_matmul at backend_test.cpp",
                                                             "M = 2147482625", "split the GEMM"));
}

/// Checks an FP8 product of [m, k] by [n, k] in every way of accumulating.
void expect_float8_twins(std::int64_t m, std::int64_t n, std::int64_t k) {
  using enum Scaling;
  for (const auto& [of_x, of_weight, fast] :
       {std::tuple(rowwise, rowwise, true), std::tuple(tensorwise, rowwise, false),
        std::tuple(blockwise_1x128, blockwise_128x128, false),
        std::tuple(blockwise_1x128, blockwise_1x128, false)}) {
    const auto quantized = [&](const char* name, std::int64_t rows, Scaling scaling) {
      return twin::quantize({{"x", random_array(name, {DType::float32, {rows, k}})}},
                            {DType::float8_e4m3fn, scaling});
    };
    const Arrays x = quantized("x", m, of_x);
    const Arrays weight = quantized("weight", n, of_weight);
    const Arrays in{{"x", x.at("values")},
                    {"x_scale", x.at("scales")},
                    {"weight", weight.at("values")},
                    {"weight_scale", weight.at("scales")}};
    const auto options = ScaledMatmulOptions(DType::float32).fast_accum(fast);
    const auto product = [&, x_scaling = of_x, weight_scaling = of_weight](const Tensors& t) {
      return Tensors{
          {"y", scaled_matmul({t.at("x"), t.at("x_scale"), x_scaling},
                              {t.at("weight"), t.at("weight_scale"), weight_scaling}, options)}};
    };
    for (const Arithmetic arithmetic : float8_arithmetics()) {
      expect_kernels_give({{"y", twin::scaled_matmul(in, of_x, of_weight, options, arithmetic)}},
                          in, product, arithmetic);
    }
  }
}

// The emulator has 4 SMs, so some blocks take a second tile, which starts in the ring's second lap.
TEST(TensorCoreFloat8Pipeline, CarriesItsStagesFromTileToTile) {
  if (float8_arithmetics().empty()) GTEST_SKIP() << "this GPU has no FP8 arithmetic";
  expect_float8_twins(2, 1290, 640);
}

// Races show only when a kernel fills the GPU, so `check-gpu` runs this large case on real GPUs.
TEST(TensorCoreFloat8Pipeline, DISABLED_EqualsItsTwinOnAFullGpu) {
  if (float8_arithmetics().empty()) GTEST_SKIP() << "this GPU has no FP8 arithmetic";
  expect_float8_twins(1160, 3600, 144);
}

// This test needs 9 GiB and is too slow for the emulator, so only `check-gpu` runs it.
TEST(LargeTensors, DISABLED_HaveOffsetsBeyond32Bits) {
  constexpr std::int64_t kSide = 46'400;
  static_assert(kSide * kSide > std::int64_t{1} << 31);
  const Description description = [](const Rank& rank, const Tensors&) {
    // The outer product of (1, ..., 1, 2) with itself ends in the corner (1 2; 2 4), which is then
    // multiplied by 3.
    const Tensor two = rank.full({DType::bfloat16, {1, 1}}, 2);
    const Tensor edge = concat({rank.full({DType::bfloat16, {kSide - 1, 1}}, 1), two}, 0);
    const Tensor square = multiply(matmul(edge, edge, {.transpose_b = true}), 3);
    const Tensor last_columns = slice(square, 1, kSide - 2, 2);
    return Tensors{{"corner", slice(last_columns, 0, kSide - 2, 2)}};
  };
  std::vector<Arithmetic> arithmetics = tensor_core_arithmetics();
  arithmetics.push_back(Arithmetic::portable);
  for (const Arithmetic arithmetic : arithmetics) {
    const Results results = cuda::Backend().run(
        algorithm_of(description), {.inputs = std::vector<Arrays>(1), .arithmetic = arithmetic});
    EXPECT_THAT(results.outputs.front().at("corner").numbers(), ElementsAre(3, 6, 6, 12));
  }
}

}  // namespace
}  // namespace twinrank::test
