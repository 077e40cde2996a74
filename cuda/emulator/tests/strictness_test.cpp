// Tests that the GPU emulator reports each bug in injected_faults.cu and passes the fixed programs,
// and tests twinrank-audit-ptx. The audit reads a built program's PTX, and refuses floating-point
// instructions that could make a kernel's bits differ from those that docs/arithmetic.md specifies.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/shell.h"

namespace twinrank::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

/// twinrank-emulate's exit status when it finds a fault.
constexpr int kFaultStatus = 70;

/// A program in injected-faults, with a regular expression for its stderr, and its exit status.
struct FaultCase {
  const char* name;
  const char* report;
  int status = kFaultStatus;
};

class InjectedFault : public testing::TestWithParam<FaultCase> {};

// The seed sets the emulator's random choices, such as the order in which streams run. The argument
// "fixed" runs the same program without its bug.
TEST_P(InjectedFault, FailsUnderEverySeedAndPassesWhenFixed) {
  for (int seed = 0; seed < 5; ++seed) {
    const std::string command = fmt::format(
        "twinrank-emulate --gpus 2 --seed {} -- injected-faults {}", seed, GetParam().name);
    const Outcome faulty = shell(command);
    EXPECT_EQ(faulty.status, GetParam().status) << command;
    EXPECT_THAT(faulty.err, ContainsRegex(GetParam().report));
    const Outcome fixed = shell(command + " fixed");
    EXPECT_EQ(fixed.status, 0) << command << ": " << fixed.err;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Emulator, InjectedFault,
    testing::Values(
        FaultCase{"missing_barrier", "a race in shared memory.*no barrier.*in .*reverse"},
        FaultCase{"missing_event", "a race between streams.*no event"},
        FaultCase{"write_out_of_bounds",
                  "out of bounds: 4 bytes at offset 256.*thread 64.*count_up"},
        FaultCase{"other_devices_pointer", "GPU 1 uses memory of GPU 0"},
        FaultCase{"use_after_free", "the memory was freed"},
        // These two programs read the 0xff bytes with which the emulator fills unwritten memory.
        // That shows as a wrong result and not as a report.
        FaultCase{"fresh_memory", "the result is wrong", /*status=*/1},
        // The copy is a cp.async to shared memory, with no cp.async.wait_group after it.
        FaultCase{"unawaited_copy", "the result is wrong", /*status=*/1},
        FaultCase{"copy_without_barrier", "a race in shared memory.*copy_and_swap"},
        FaultCase{"mma_in_half_a_warp", "only some lanes.*mma.sync"},
        FaultCase{"unknown_opcode", "not emulated, in `sin.approx"},
        FaultCase{"count_mismatch", "rank 0 sends 252 bytes, and rank 1 expects 256"},
        FaultCase{"ungrouped_send_and_receive", "deadlock.*as rank 0, to send.*as rank 1, to send"},
        FaultCase{"communicators_out_of_order", "deadlock.*one order"},
        FaultCase{"unpolled_group", "poll ncclCommGetAsyncError first"},
        FaultCase{"malloc_beside_nccl", "deadlock: the host waits in cudaMalloc"}),
    [](const auto& each) { return each.param.name; });

INSTANTIATE_TEST_SUITE_P(
    Hopper, InjectedFault,
    testing::Values(
        FaultCase{"wgmma_without_proxy_fence", "no fence.proxy.async.*wgmma.mma_async"},
        FaultCase{"wgmma_without_barrier", "a race in shared memory"},
        FaultCase{"wgmma_without_fence", "no wgmma.fence"},
        FaultCase{"wgmma_without_commit", "an accumulator is used while its wgmma is in flight"},
        FaultCase{"wgmma_without_wait", "an accumulator is used while its wgmma is in flight"},
        FaultCase{"wgmma_operand_overwritten", "overwritten while a wgmma that reads it"},
        FaultCase{"wgmma_in_three_warps", "only some warps of a warpgroup.*warps 0 and 3"},
        FaultCase{"wgmma_misplaced_swizzle", "does not start its swizzle patterns"},
        FaultCase{"tma_without_proxy_fence", "no fence.proxy.async.*cp.async.bulk"},
        FaultCase{"tma_without_wait", "a race in shared memory.*a TMA copy wrote"},
        FaultCase{"tma_wrong_byte_count", "deadlock.*an mbarrier's phase"},
        FaultCase{"tma_stage_released_early", "thread 0 overwrites byte 0, which thread 32 read"},
        FaultCase{"tma_without_map_fence", "no fence.proxy.tensormap"}),
    [](const auto& each) { return each.param.name; });

TEST(Emulator, RunsSm90aOnNoOtherGpu) {
  for (const int capability : {80, 100}) {
    const Outcome outcome = shell(fmt::format(
        "twinrank-emulate --compute-capability {} -- injected-faults tma_without_wait fixed",
        capability));
    EXPECT_EQ(outcome.status, kFaultStatus);
    EXPECT_THAT(outcome.err, HasSubstr("no PTX that runs on"));
  }
}

TEST(Emulator, ExitsWithTheProgramsStatusUnlessItFindsAFault) {
  EXPECT_EQ(shell("twinrank-emulate -- sh -c 'exit 5'").status, 5);
  EXPECT_EQ(shell("twinrank-emulate -- sh -c 'injected-faults use_after_free; true'").status,
            kFaultStatus);
  const Outcome misused = shell("twinrank-emulate --gpus many -- true");
  EXPECT_EQ(misused.status, 2);
  EXPECT_THAT(misused.err, HasSubstr("--gpus is 'many'"));
}

// In FMA contraction, the compiler fuses a * b + c into an fma, which rounds once instead of twice.
// The two macros are the paths of multiply_add.cu's object files: TWINRANK_CONTRACTED is built with
// contraction, and TWINRANK_UNCONTRACTED with -fmad=false.
TEST(Audit, RefusesFmaContraction) {
  const Outcome contracted = shell("twinrank-audit-ptx '" TWINRANK_CONTRACTED "'");
  EXPECT_EQ(contracted.status, 1);
  EXPECT_THAT(contracted.out,
              HasSubstr("1 of fma.rn.f32 that the compiler generated in multiply_add"));
  EXPECT_EQ(shell("twinrank-audit-ptx '" TWINRANK_UNCONTRACTED "'").status, 0);
}

// Tensor cores do not round as IEEE 754 does, so an mma is allowed only in a kernel template whose
// name ends in _on_tensor_cores. TWINRANK_PROGRAMS is the folder of the built programs.
TEST(Audit, RefusesAnApproximationAStrayMmaAndAFileWithoutKernels) {
  EXPECT_THAT(
      shell("twinrank-audit-ptx '" TWINRANK_PROGRAMS "/injected-faults'").out,
      testing::AllOf(HasSubstr("sin.approx"), ContainsRegex("1 of mma.sync.*multiply_ones")));
  EXPECT_THAT(shell("twinrank-audit-ptx '" TWINRANK_PROGRAMS "/injected-faults'").out,
              ContainsRegex("1 of wgmma.mma_async.*multiply_ones"));
  EXPECT_EQ(shell("twinrank-audit-ptx /bin/sh").status, 2);
}

}  // namespace
}  // namespace twinrank::test
