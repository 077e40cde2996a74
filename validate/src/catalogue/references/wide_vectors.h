#pragma once

// Runs plain loops with the widest SIMD vectors that the processor has. The build forbids fusing
// and reordering floating-point operations, so the results have the same bits at every width.

namespace twinrank::validate::references {

#ifdef __x86_64__
/// `flatten` inlines `loops` and all that it calls, which are then compiled for this target.
template <typename Loops>
[[gnu::target("avx512f,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(const Loops& loops) {
  loops();
}

template <typename Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  loops();
}
#endif

template <typename Loops>
void with_wide_vectors(const Loops& loops) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    with_avx512(loops);
    return;
  }
  if (__builtin_cpu_supports("avx2")) {
    with_avx2(loops);
    return;
  }
#endif
  loops();
}

}  // namespace twinrank::validate::references
