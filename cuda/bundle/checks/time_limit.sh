# Runs a command under a time limit, and leaves none of its processes behind. check-gpu sources
# this file.
# shellcheck shell=bash

# What the budget keeps back for killing the last step and packing the logs.
readonly SECONDS_TO_WIND_UP=8
# A signal handler sets this to the reason, which ends the running command.
INTERRUPTED=''

# kill_tree GROUP MARK: kills a process group, and every process with MARK in its environment.
# mpirun's children leave the group and outlive their parent, but they inherit the mark.
kill_tree() {
  local marked deadline=$((SECONDS + 2))
  kill -KILL -- "-$1" 2>/dev/null
  # A process may fork while it is being sought. One that is stuck in the driver may never die.
  while ((SECONDS <= deadline)); do
    mapfile -t marked < <(timeout -s KILL 2 grep -lszFx "$2" /proc/[0-9]*/environ | cut -d / -f 3)
    ((${#marked[@]} > 0)) || return 0
    kill -KILL "${marked[@]}" 2>/dev/null
    sleep 0.05
  done
}

# run_with_limit SECONDS LOG COMMAND...: fails if the command had to be killed, and otherwise sets
# STATUS to the command's exit status.
run_with_limit() {
  local mark=TWINRANK_CHECK_STEP=$2 deadline=$((SECONDS + $1)) leader finished=false
  # Job control gives the command a process group of its own.
  set -m
  (
    export "${mark?}"
    "${@:3}"
  ) </dev/null >"$2" 2>&1 &
  leader=$!
  set +m
  while [[ -z $INTERRUPTED ]] && ((SECONDS <= deadline)) && ! $finished; do
    sleep 0.05
    kill -0 "$leader" 2>/dev/null || finished=true
  done
  if $finished; then
    wait "$leader"
    STATUS=$?
  else
    # Otherwise bash would print a notice of the killed job.
    disown "$leader"
  fi
  kill_tree "$leader" "$mark"
  $finished
}
