# The steps of check-gpu, which sources this file.
# shellcheck shell=bash source-path=SCRIPTDIR

source "$ROOT/checks/device.sh"
source "$ROOT/checks/kernels.sh"
source "$ROOT/checks/fixtures.sh"
source "$ROOT/checks/peers.sh"

# A step is a function that succeeds, fails, or returns this status. The report shows the last line
# of its output.
readonly SKIPPED=77

skip() {
  echo "$*"
  return "$SKIPPED"
}

STEPS=()
declare -A LIMITS TITLES COMMANDS

# step NAME SECONDS TITLE FUNCTION [WORD...]
step() {
  STEPS+=("$1")
  LIMITS[$1]=$2 TITLES[$1]=$3 COMMANDS[$1]=${*:4}
}

# The steps run in this order. The quick ones that decide whether twinrank works on the host come
# first, and those that wait on other processes or fill the GPU come last. No limit is over 90 s,
# so two steps that hang leave the others well over half of the budget.
step device 30 "The GPUs open" open_device
step host 15 "The host" describe_host
step simulator 30 "The simulator gives the stored bits" simulator
step fixtures 60 "Fixtures, with all ranks on one GPU" fixtures_on_one_gpu
step core-fixtures 60 "Fixtures, on tensor cores" fixtures_on_cores
step core-published 60 "Tensor cores give the published results" published TensorCoreMatmul
step fp8-published 60 "FP8 tensor cores give the published results" published TensorCoreScaledMatmul
step probe-long-sums 30 "Tensor cores follow the model in long sums" probe LongSums
step probe-zeros 30 "Tensor cores follow the model in zeros and their sign" probe ZerosAndTheirSign
step probe-subnormal-operands 30 "Tensor cores follow the model in subnormal operands" probe SubnormalOperands
step probe-subnormal-results 30 "Tensor cores follow the model in subnormal results" probe SubnormalResults
step probe-overflow 30 "Tensor cores follow the model in overflow" probe Overflow
step probe-non-finite 30 "Tensor cores follow the model in infinities and NaNs" probe InfinitiesAndNans
step fp8-quantize 60 "Quantising equals its scalar reference" quantize
step fp8-portable 60 "The portable FP8 GEMM equals its scalar reference" fp8_portable
step fp8-cores 60 "The FP8 GEMM on tensor cores equals its scalar reference" fp8_on_cores
step kernels 90 "Kernels and collectives equal their scalar references, on one GPU" kernels
step core-kernels 90 "Tensor-core kernels equal their scalar references" kernels_on_cores
step torch-fp8 90 "torch._scaled_mm" torch_results fp8
step torch-gemm 60 "torch's GEMMs" torch_results gemm
step torch-attention 60 "torch's attention" torch_results attention
step rate-bfloat16 60 "Bfloat16 GEMM, with an aim of 0.8" bfloat16_rate
step rate-fp8 60 "FP8 GEMM, with an aim of 0.8" fp8_rate
step rate-float32 60 "Float32 GEMM, with an aim of 0.7" gemm_rate portable
step rate-attention 60 "Attention, with an aim of 0.7" attention_rate
step attention-variants 90 "Attention's masks, softcap, sinks and value_dim" attention_variants
step nccl-sockets 90 "Fixtures, with one process per rank, through NCCL's sockets" process_a_rank
step nccl-fixtures 90 "Fixtures, over all GPUs through NCCL" fixtures_on_all_gpus
step many-ranks 60 "Fixtures of 32 and 64 ranks, on one GPU and over all GPUs" many_ranks
step mpirun 60 "Fixtures, under mpirun -n 4" under_mpirun
step full-gpu 90 "Tensor-core kernels, at sizes that fill the GPU" full_gpu
step large-tensor 90 "A tensor of over 2^31 elements" large_tensor
step nccl-collectives 90 "Collectives equal their scalar references, over all GPUs" collectives
