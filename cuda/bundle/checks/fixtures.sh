# The steps that validate the stored fixtures, on one GPU and through NCCL.
# shellcheck shell=bash

readonly EIGHT_RANKS=("$ROOT"/fixtures/portable/*-8.h5) MANY_RANKS=("$ROOT"/fixtures/portable/*-{32,64}.h5)

# identical COUNT FILE: fails unless that output of `validate` has COUNT identical fixtures.
identical() {
  local found
  found=$(grep -c ': identical (' "$2")
  # With none, the last line is twinrank's error, which says more than the count.
  if ((found > 0)) || [[ ! -s $2 ]]; then echo "$found of $1 identical"; fi
  ((found == $1))
}

# expect_identical COUNT COMMAND...
expect_identical() {
  local status
  "${@:2}" 2>&1 | tee "$WORK/validated.txt"
  status=$?
  identical "$1" "$WORK/validated.txt" && return "$status"
}

# twinrank's own timeout names the operation that waits, so it should come before the step's limit.
own_timeout() { echo "$((STEP_SECONDS * 2 / 3 + 1))s"; }

validate_on_gpus() { program twinrank validate --backend cuda --timeout "$(own_timeout)" "$@"; }

simulator() {
  local fixtures=("$ROOT"/fixtures/{portable,ampere,hopper}/*.h5)
  expect_identical "${#fixtures[@]}" program twinrank validate "${fixtures[@]}"
}

# PyTorch's outputs differ from ours in their last bits, so the simulator's take their place.
validate_portable() {
  local fixture fixtures=()
  for fixture in "$ROOT"/fixtures/portable/*.h5; do
    [[ $fixture =~ -(32|64)\.h5$ ]] || fixtures+=("$fixture")
  done
  for fixture in "$ROOT"/fixtures/pytorch/*.h5; do
    fixtures+=("$WORK/simulated-${fixture##*/}")
    [[ -e ${fixtures[-1]} ]] || program twinrank run "$fixture" -o "${fixtures[-1]}" >/dev/null || return
  done
  expect_identical "${#fixtures[@]}" validate_on_gpus "${fixtures[@]}" "$@"
}

fixtures_on_one_gpu() { validate_portable --gpus 1; }

fixtures_on_all_gpus() { need_gpus 2 && with_nccl_log validate_portable; }

many_ranks() {
  need_real_gpu "too slow for the emulator" || return
  expect_identical "${#MANY_RANKS[@]}" validate_on_gpus "${MANY_RANKS[@]}" --gpus 1 || return
  ((${GPUS:-0} < 2)) || with_nccl_log expect_identical "${#MANY_RANKS[@]}" validate_on_gpus "${MANY_RANKS[@]}"
}

fixtures_on_cores() {
  need_cores || return
  local fixtures=("$ROOT/fixtures/$CORES"/*.h5)
  if refuses_fp8; then mapfile -t fixtures < <(printf '%s\n' "${fixtures[@]}" | grep -v 'fp8[^/]*$'); fi
  expect_identical "${#fixtures[@]}" validate_on_gpus "${fixtures[@]}" --gpus 1
}

loopback_state() {
  local flags
  flags=$(cat /sys/class/net/lo/flags 2>/dev/null) || { echo "not listed in /sys" && return; }
  if ((flags & 1)); then echo up; else echo down; fi
}

# with_nccl_log COMMAND...: logs what NCCL needs of the host, and has NCCL print its warnings.
with_nccl_log() {
  echo "NCCL: ${TWINRANK_NCCL:-there is no libnccl.so.2}"
  echo "The interface lo is $(loopback_state)."
  PATH=$PATH:/sbin ip address show dev lo 2>/dev/null
  df -h /dev/shm
  echo "The limit on locked memory, in KiB: $(ulimit -l)"
  [[ ${NCCL_DEBUG:-} =~ ^(INFO|TRACE)$ ]] || export NCCL_DEBUG=WARN
  unset NCCL_DEBUG_FILE
  env | grep ^NCCL_
  "$@"
}

# NCCL accepts two processes on one GPU only if they claim to be on different hosts.
member() {
  NCCL_HOSTID=twinrank-$1 validate_on_gpus "${EIGHT_RANKS[@]}" \
    --rendezvous "$WORK/rendezvous" --process "$1" --processes 8 2>&1 | sed -u "s/^/process $1: /"
}

eight_members() {
  local process members=() status=0
  mkdir "$WORK/rendezvous"
  for process in {0..7}; do
    member "$process" &
    members+=($!)
  done
  for process in "${members[@]}"; do wait "$process" || status=1; done
  return "$status"
}

process_a_rank() {
  export NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket
  with_nccl_log expect_identical "${#EIGHT_RANKS[@]}" eight_members && return
  if [[ $(loopback_state) == down ]]; then
    echo "NCCL's sockets need the interface lo, which is down; run 'ip link set lo up' as root"
  fi
  return 1
}

under_mpirun() {
  [[ -e $ROOT/lib/twinrank/libtwinrank-mpi.so ]] || skip "built without MPI" || return
  command -v mpirun >/dev/null || skip "there is no mpirun" || return
  need_gpus 4 || return
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
    OMPI_MCA_plm_rsh_agent=false
  with_nccl_log expect_identical "${#EIGHT_RANKS[@]}" mpirun -n 4 env "LD_LIBRARY_PATH=$LIBRARY_PATH" \
    "$ROOT/bin/twinrank" validate "${EIGHT_RANKS[@]}" --backend cuda --timeout "$(own_timeout)"
}
