# What the scripts in hack/ share: places, names and small tools.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
shopt -s nullglob inherit_errexit

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

# Anyone may create a directory in /var/tmp, and programs are run from this one: never use another user's.
default_cache() {
    local path
    for path in /var/tmp/unpin "/var/tmp/unpin-$UID"; do
        [[ -e $path || -L $path ]] || mkdir "$path"
        [[ -L $path || ! -O $path ]] || { echo "$path"; return; }
    done
    die "$path belongs to another user; set UNPIN_CACHE"
}

log() { echo "${0##*/}: $*" >&2; }
die() { log "$*"; exit 1; }
usage() { sed -n '2,/^# shellcheck/{/shellcheck source/!s/^# \?//p}' "$0" >&2; exit 2; }

wait_for() { # SECONDS WHAT CMD...
    local deadline=$((SECONDS + $1)) what=$2
    shift 2
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || die "timed out waiting for $what"
        sleep 0.2
    done
}

# Under cgroup v1 a frozen actor cannot die, and its node would never stop.
end_frozen_actors() { # CGROUP: a pattern for the node's
    local directory
    while read -r directory; do
        xargs --no-run-if-empty kill -KILL <"$directory/cgroup.procs" || true
        echo THAWED >"$directory/freezer.state" || true
    done < <(find /sys/fs/cgroup/freezer -type d -path "*$1/*" -name 'unpin-frozen-*') 2>/dev/null
} 2>/dev/null

in_parallel() { # WORDS CMD...: run "CMD... WORD" for all the words at once
    local word job jobs=() status=0
    for word in $1; do
        { trap - INT; "${@:2}" "$word"; } & # a background job would otherwise outlive Ctrl-C
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    return "$status"
}

apt_install() { # PACKAGE...
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
    log "installing Debian packages: $*"
    # A broken third-party source must not stop us: the install says if a package is really missing.
    apt-get update -qq >&2 || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

CACHE=${UNPIN_CACHE:-$(default_cache)}
CACHE=$(realpath -m "$CACHE")
export UNPIN_CACHE=$CACHE
TOOLS=$CACHE/tools
RUN=$CACHE/run # all that belongs to one cluster

UNPIN_IMAGE=unpin.local/unpin:0.1.0
COUNTER_IMAGE=unpin.local/static-counter:test
PYTHON_IMAGE=docker.io/library/python:3.12-slim
NODE_IMAGE=docker.io/library/node:20-slim
