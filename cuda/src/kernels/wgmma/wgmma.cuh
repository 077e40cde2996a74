#pragma once

// Hopper's wgmma instruction. A *warpgroup* of four warps multiplies 64 rows of A by 128 or 256
// columns of B, over 32 bytes of K. Both operands are in shared memory, and warp w accumulates rows
// 16w to 16w + 15 in a strip of registers. The instruction is asynchronous, so nothing may touch
// those registers, or overwrite the operands, until `wait_for_wgmmas`.

#include <type_traits>

#include "kernels/tensor_cores/epilogue.cuh"

namespace twinrank::cuda::kernels {

constexpr int kWarpgroupThreads = 4 * kWarpLanes;
constexpr int kWgmmaRows = 64;
constexpr int kWgmmaKBytes = 32;

/// Operands are stored in lines of 128 bytes, with the 128-byte swizzle: the 16-byte chunks of a
/// line are permuted by an XOR with the line's number in its *atom* of 8 lines.
constexpr int kLineBytes = 128;
constexpr int kAtomBytes = 8 * kLineBytes;
/// A *panel* is 64 lines, which hold 64 of M or N by 128 bytes of K. In a K-major panel, a line
/// runs along K. In any other, which only 16-bit operands can have, a line runs along M or N.
constexpr int kPanelBytes = kWgmmaRows * kLineBytes;
constexpr int kWgmmasPerPanel = kLineBytes / kWgmmaKBytes;

/// The matrix descriptor for one step along K through consecutive panels. Its fields count units of
/// 16 bytes: the start in bits 0 to 13, the leading dimension's offset from bit 16, and the stride
/// dimension's from bit 32. Bit 62 selects the 128-byte swizzle.
template <Major kMajor>
TWINRANK_DEVICE std::uint64_t descriptor_of(unsigned panels, int step) {
  // The stride dimension goes from atom to atom. The leading dimension goes from panel to panel,
  // and a K-major operand does not use it.
  constexpr std::uint64_t kHighWord = (kAtomBytes / 16) | (1U << 30);
  constexpr unsigned kLeading = kMajor == Major::k ? 1 : kPanelBytes / 16;
  constexpr unsigned kStepBytes = kMajor == Major::k ? kWgmmaKBytes : kFragmentSide * kLineBytes;
  return (kHighWord << 32) | ((panels / 16) + (step * (kStepBytes / 16)) + (kLeading << 16));
}

// An asm statement takes only literal text and a written-out list of operands.
// NOLINTBEGIN(cppcoreguidelines-macro-usage, bugprone-macro-parentheses)
#define TWINRANK_FIRST_64                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TWINRANK_SECOND_64                                                                       \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "             \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TWINRANK_FRAGMENT(f) \
  "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3]), "+f"(f[4]), "+f"(f[5]), "+f"(f[6]), "+f"(f[7])
#define TWINRANK_8_FRAGMENTS(d, i)                                                           \
  TWINRANK_FRAGMENT(d[i]), TWINRANK_FRAGMENT(d[i + 1]), TWINRANK_FRAGMENT(d[i + 2]),         \
      TWINRANK_FRAGMENT(d[i + 3]), TWINRANK_FRAGMENT(d[i + 4]), TWINRANK_FRAGMENT(d[i + 5]), \
      TWINRANK_FRAGMENT(d[i + 6]), TWINRANK_FRAGMENT(d[i + 7])
// After the descriptors come whether to add to D, and the signs of A and B.
#define TWINRANK_WGMMA_256(form, transposes)                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256" form " {" TWINRANK_FIRST_64               \
               ", " TWINRANK_SECOND_64 "}, %128, %129, 1, 1, 1" transposes ";"                  \
               : TWINRANK_8_FRAGMENTS(d, 0), TWINRANK_8_FRAGMENTS(d, 8)                         \
               : "l"(a), "l"(b), "n"(int{kMajorA == Major::mn}), "n"(int{kMajorB == Major::mn}) \
               : "memory")
#define TWINRANK_WGMMA_128(form)                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" form " {" TWINRANK_FIRST_64 \
               "}, %64, %65, %66, 1, 1;"                                          \
               : TWINRANK_8_FRAGMENTS(d, 0)                                       \
               : "l"(a), "l"(b), "n"(int{kAdds})                                  \
               : "memory")
// NOLINTEND(cppcoreguidelines-macro-usage, bugprone-macro-parentheses)

/// The formats of A and B, and the axes along which their lines run.
template <typename FormatA, typename FormatB, Major kA = Major::k, Major kB = Major::k>
struct Wgmma {
  static constexpr Major kMajorA = kA;
  static constexpr Major kMajorB = kB;

  template <typename A, typename B>
  static constexpr bool kIs = std::is_same_v<FormatA, A> && std::is_same_v<FormatB, B>;

  /// d += A B, for 256 columns.
  static TWINRANK_DEVICE void start(Strip<16>& d, std::uint64_t a, std::uint64_t b) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not compare the instructions' text.
    if constexpr (kIs<BFloat16, BFloat16>) {
      TWINRANK_WGMMA_256("k16.f32.bf16.bf16", ", %130, %131");
    } else if constexpr (kIs<Float16, Float16>) {
      TWINRANK_WGMMA_256("k16.f32.f16.f16", ", %130, %131");
    } else if constexpr (kIs<Float8E4m3, Float8E4m3>) {
      TWINRANK_WGMMA_256("k32.f32.e4m3.e4m3", "");
    } else if constexpr (kIs<Float8E4m3, Float8E5m2>) {
      TWINRANK_WGMMA_256("k32.f32.e4m3.e5m2", "");
    } else if constexpr (kIs<Float8E5m2, Float8E4m3>) {
      TWINRANK_WGMMA_256("k32.f32.e5m2.e4m3", "");
    } else {
      static_assert(kIs<Float8E5m2, Float8E5m2>);
      TWINRANK_WGMMA_256("k32.f32.e5m2.e5m2", "");
    }
  }

  /// d += A B, or d = A B unless kAdds, for 128 columns of FP8.
  template <bool kAdds>
  static TWINRANK_DEVICE void start(Strip<8>& d, std::uint64_t a, std::uint64_t b) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not compare the instructions' text.
    if constexpr (kIs<Float8E4m3, Float8E4m3>) {
      TWINRANK_WGMMA_128("k32.f32.e4m3.e4m3");
    } else if constexpr (kIs<Float8E4m3, Float8E5m2>) {
      TWINRANK_WGMMA_128("k32.f32.e4m3.e5m2");
    } else if constexpr (kIs<Float8E5m2, Float8E4m3>) {
      TWINRANK_WGMMA_128("k32.f32.e5m2.e4m3");
    } else {
      static_assert(kIs<Float8E5m2, Float8E5m2>);
      TWINRANK_WGMMA_128("k32.f32.e5m2.e5m2");
    }
  }
};

#undef TWINRANK_WGMMA_128
#undef TWINRANK_WGMMA_256
#undef TWINRANK_8_FRAGMENTS
#undef TWINRANK_FRAGMENT
#undef TWINRANK_SECOND_64
#undef TWINRANK_FIRST_64

/// Stops the compiler from moving any use of the registers across this point. It does not know that
/// a wgmma goes on using them.
template <std::size_t kFragments>
TWINRANK_DEVICE void pin(Strip<kFragments>& strip) {
  unrolled_for<kFragments * 8>([&](int i) {
    asm volatile("" : "+f"(strip[i / 8][i % 8])::"memory");
  });
}

/// Orders earlier uses of the accumulators before the next wgmma.
TWINRANK_DEVICE void fence_accumulators() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Closes the current group of wgmmas.
TWINRANK_DEVICE void commit_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until all but the latest `kPending` groups have finished.
template <int kPending>
TWINRANK_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

}  // namespace twinrank::cuda::kernels
