# Writes gpu-report.txt and gpu-logs.tar.gz. check-gpu sources this file.
# shellcheck shell=bash

declare -A OUTCOMES=([passed]=0 [FAILED]=0 [skipped]=0 ["not run"]=0)

# start_report FOLDER
start_report() {
  readonly REPORT=$1/gpu-report.txt ARCHIVE=$1/gpu-logs.tar.gz LOGS=$WORK/gpu-logs
  mkdir -p -- "$1" "$LOGS" && : >"$REPORT" && pack_logs
}

say() { printf '%s\n' "$*" | tee -a "$REPORT"; }

pack_logs() { tar -cz -C "$WORK" gpu-logs >"$ARCHIVE"; }

last_line() {
  if [[ -s $1 ]]; then tail -n 1 "$1" | cut -c 1-400; else echo "no output"; fi
}

# report_step OUTCOME NAME DETAIL. The logs are packed each time, so that they survive if the host
# or check-gpu itself is killed.
report_step() {
  OUTCOMES[$1]=$((${OUTCOMES[$1]} + 1))
  say "$(printf '%-8s %-26s %s: %s' "$1" "$2" "${TITLES[$2]}" "$3")"
  [[ $1 == "not run" && ! -e $LOGS/$2.txt ]] || pack_logs
}

# Fails unless every step passed or was skipped.
finish_report() {
  local failed=${OUTCOMES[FAILED]} not_run=${OUTCOMES["not run"]}
  say "${OUTCOMES[passed]} passed, $failed failed, ${OUTCOMES[skipped]} skipped, $not_run not run, in $SECONDS s"
  echo "Wrote $REPORT and $ARCHIVE."
  ((failed + not_run == 0))
}
