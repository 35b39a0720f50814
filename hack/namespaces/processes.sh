# The first process of each machine, remembered between commands.
# shellcheck shell=bash

# A pid file also holds the start time, so a recycled pid is never signalled.
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
save_pid() { echo "$2 $(start_time "$2")" >"$RUN/$1.pid"; }
is_running() { pid_of "$1" >/dev/null; }
is_stopped() { ! is_running "$1"; }
has_died() { end_frozen_actors "/$HOST_LINK/$1"; is_stopped "$1"; }

pid_of() {
    local pid started
    [[ -f $RUN/$1.pid ]] && read -r pid started <"$RUN/$1.pid" &&
        [[ -n $started && $(start_time "$pid") == "$started" ]] && echo "$pid"
}

kill_saved() {
    local pid
    if pid=$(pid_of "$1"); then
        kill -KILL "$pid"
        wait_for 60 "$1 to stop" has_died "$1"
    fi
    rm -f "$RUN/$1.pid"
}
