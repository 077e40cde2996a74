# The steps that describe the GPUs and the host, and what other steps may require of them.
# shellcheck shell=bash

# measured KEY [FLAG...]: runs a small all-gather on 64 ranks, and prints that field of the JSON.
measured() {
  program twinrank run "$WORK/probe.h5" --backend cuda --gpus 1 --json "${@:2}" |
    sed -n "s/^ *\"$1\": \"\?\([^\",]*\).*/\1/p"
}

# Counts the GPUs by twinrank's refusal of too many, so that NCCL plays no part in it.
count_gpus() {
  program twinrank validate "$WORK/none.h5" --backend cuda --gpus 4096 2>&1 |
    sed -n 's/.*this process sees \([0-9]*\).*/\1/p'
}

# Only a refusal rules an arithmetic out. Any other failure must show in the later steps.
find_cores() {
  local name
  for name in ampere hopper; do
    if [[ $(measured device_name --arithmetic "$name" 2>&1) != *"does not have"* ]]; then
      echo "$name" && return
    fi
  done
}

# A step runs in a process of its own, so this leaves its findings in files, for read_device.
open_device() {
  if ! program twinrank generate all-gather --world 64 -o "$WORK/probe.h5" >/dev/null; then
    touch "$WORK/no-gpu"
    return 1
  fi
  if ! measured device_name >"$WORK/device" || [[ ! -s $WORK/device ]]; then
    # A GPU that opens and then fails is a failure, and must not be reported as a missing GPU.
    program twinrank validate "$WORK/none.h5" --backend cuda >/dev/null 2>&1
    (($? != 3)) || touch "$WORK/no-gpu"
    return 1
  fi
  count_gpus >"$WORK/gpus"
  find_cores >"$WORK/cores"
  read_device
  echo "${GPUS:-?} x $DEVICE, with the arithmetic ${CORES:-portable alone}"
}

read_device() {
  DEVICE=$(cat "$WORK/device" 2>/dev/null)
  GPUS=$(cat "$WORK/gpus" 2>/dev/null)
  CORES=$(cat "$WORK/cores" 2>/dev/null)
}

need_cores() {
  [[ -e $WORK/cores ]] || skip "the step 'device' did not find the GPU's arithmetic" || return
  [[ -n $CORES ]] || skip "twinrank has no arithmetic for this GPU's tensor cores"
}

# Compute capability 10.x has the arithmetic `hopper` in 16 bits, and refuses it in FP8.
refuses_fp8() {
  program twinrank generate all-gather-linear --world 1 --set dtype=float8_e4m3fn -o "$WORK/fp8.h5" >/dev/null
  [[ $(program twinrank run "$WORK/fp8.h5" --backend cuda --gpus 1 --arithmetic "$CORES" 2>&1) == *"does not have"* ]]
}

need_fp8_cores() {
  need_cores || return
  if [[ $CORES != hopper ]] || refuses_fp8; then
    skip "twinrank uses tensor cores for FP8 only on compute capability 9.0"
  fi
}

need_gpus() { ((${GPUS:-0} >= $1)) || skip "this step needs $1 GPUs"; }

# need_real_gpu REASON
need_real_gpu() { [[ $DEVICE != *emulator* ]] || skip "$1"; }

describe_host() {
  local driver=none
  echo "The library path of twinrank's programs: $LIBRARY_PATH"
  grep -s PRETTY_NAME /etc/os-release
  grep -s -m 1 'model name' /proc/cpuinfo
  grep -s MemTotal /proc/meminfo
  if command -v nvidia-smi >/dev/null; then
    nvidia-smi
    nvidia-smi topo -m
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader | head -n 1)
  fi
  echo "$(uname -srm), $(getconf GNU_LIBC_VERSION), $(nproc) cores, NVIDIA driver: $driver"
}
