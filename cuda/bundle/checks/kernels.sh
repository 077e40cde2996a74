# The steps that run cuda_tests.
# shellcheck shell=bash

# The tests that have steps of their own, besides those of the tensor cores.
readonly TESTED_APART='*AttentionVariants*:*Quantize*:*/ScaledMatmul.*:TensorCoreFloat8*'

# gtests FILTER [FLAG...]. The output reaches the log at once, so that it names a test that hangs.
gtests() {
  local status
  program cuda_tests --gtest_color=no --gtest_filter="$1" "${@:2}" 2>&1 | tee "$WORK/gtests.txt"
  status=$?
  awk -v status="$status" -v skip="$SKIPPED" '
    /^\[ RUN      \]/ { last = $4 }
    previous ~ /: Skipped$/ { reason = $0 }
    { previous = $0 }
    /^\[  PASSED  \]/ { passed = $4; ended = 1 }
    /^\[  SKIPPED \] [0-9]+ test/ { skipped = $4 }
    /^\[  FAILED  \] [0-9]+ test/ { failed = $4 }
    /^\[  FAILED  \] [A-Za-z]/ && !first { first = $4; sub(/,$/, "", first) }
    END {
      if (!ended) {
        print "cuda_tests ended with status " status (last ? ", in " last : "") ": " previous
        exit 1
      }
      if (!status && !passed && skipped) { print reason; exit skip }
      print passed " passed, " failed + 0 " failed" (skipped ? ", " skipped " skipped" : "") \
        (first ? "; the first failure is " first : "")
      exit status || !passed
    }' "$WORK/gtests.txt"
}

# With one GPU in sight, a fault in NCCL cannot be taken for a fault in a kernel.
gtests_on_one_gpu() {
  local visible=${CUDA_VISIBLE_DEVICES:-0}
  CUDA_VISIBLE_DEVICES=${visible%%,*} gtests "$@"
}

kernels() { gtests_on_one_gpu "-*TensorCore*:$TESTED_APART"; }

collectives() { need_gpus 2 && with_nccl_log gtests '-*TensorCore*:*Attention*:*Matmul*:*Quantize*'; }

attention_variants() { gtests_on_one_gpu '*AttentionVariants*'; }

kernels_on_cores() { need_cores && gtests_on_one_gpu "*TensorCore*-*Probe*:*Measured*:$TESTED_APART"; }

probe() { need_cores && gtests_on_one_gpu "TensorCoreProbe.$1"; }

# published SUITE
published() {
  [[ -d ${TWINRANK_TENSOR_CORE_RESULTS:-} ]] || skip "TWINRANK_TENSOR_CORE_RESULTS names no folder" || return
  need_cores && gtests_on_one_gpu "$1.GivesEveryMeasuredResult"
}

quantize() { gtests_on_one_gpu '*Quantize*'; }

fp8_portable() { gtests_on_one_gpu 'Portable/ScaledMatmul.*'; }

fp8_on_cores() { need_cores && gtests_on_one_gpu 'TensorCores/ScaledMatmul.*:TensorCoreFloat8*'; }

large() {
  need_real_gpu "too slow for the emulator" && gtests_on_one_gpu "$1" --gtest_also_run_disabled_tests
}

full_gpu() { need_cores && large '*OnAFullGpu*'; }

large_tensor() { large 'LargeTensors.*'; }
