# The steps that compare twinrank with cuBLAS and with torch.
# shellcheck shell=bash

# gemm_rate ARITHMETIC. A rate below its aim is reported, and is no failure.
gemm_rate() {
  [[ -x $GPU_GEMM ]] || skip "built without cuBLAS" || return
  [[ -n $(resolved "$GPU_GEMM" libcublas) ]] || skip "$(describe_library "$GPU_GEMM" libcublas)" || return
  need_real_gpu "the emulator's speed means nothing" && program twinrank-gpu-gemm "$1"
}

bfloat16_rate() { need_cores && gemm_rate "$CORES"; }

fp8_rate() { need_fp8_cores && gemm_rate fp8; }

need_torch() { [[ -n $TORCH_PYTHON ]] || skip "no Python has torch; name one with --python"; }

# torch_script FILE ARGUMENT.... torch finds its own libraries, and must not get the bundled ones.
torch_script() { "$TORCH_PYTHON" -u "$ROOT/checks/$1" "${@:2}"; }

# torch_results fp8|gemm|attention
torch_results() {
  need_torch || return
  torch_script torch_results.py "$1" --device "$TORCH_DEVICE" --twinrank "$ROOT/bin/twinrank" \
    --library-path "$LIBRARY_PATH" --keep "$LOGS"
}

attention_rate() {
  local rates pattern='attention runs at ([0-9.e+]+) TFLOP/s forward and ([0-9.e+]+) backward'
  need_torch || return
  rates=$(bfloat16_rate 2>&1) || { local status=$? && echo "$rates" && return "$status"; }
  echo "$rates"
  [[ $rates =~ $pattern ]] || { echo "twinrank-gpu-gemm gave no rate for attention" && return 1; }
  torch_script flash_rate.py "${BASH_REMATCH[@]:1}" --device "$TORCH_DEVICE"
}
