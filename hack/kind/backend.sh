# The kind back end of hack/cluster. Each node is a container of the same name.
#
# The containers run on the user's Docker engine if one answers, and else on one that is started for them.
# shellcheck shell=bash

CLUSTER=unpin # as in kind-config.yaml

uses_own_engine() {
    if [[ -f $RUN/backend ]]; then [[ -f $RUN/own-engine ]]; else ! engine_answers; fi
}

source "$ROOT/hack/kind/inotify.sh"
if uses_own_engine; then
    source "$ROOT/hack/kind/own-engine.sh"
else
    source "$ROOT/hack/kind/users-engine.sh"
fi

docker() { env "${ENGINE_ENVIRONMENT[@]}" docker "$@"; }
kind() { env "${ENGINE_ENVIRONMENT[@]}" KIND_EXPERIMENTAL_PROVIDER=docker "$CACHE/kind/bin/kind" "$@"; }

backend_check() {
    local limits
    engine_check
    limits=$(engine_read /proc/sys/fs/inotify/max_user_{instances,watches})
    # shellcheck disable=SC2086
    check_inotify $limits
}

backend_prepare() {
    engine_prepare
    "$ROOT/hack/setup" kind
}

backend_up() {
    engine_up
    {
        cat "$ROOT/kind-config.yaml"
        echo "networking: {ipFamily: $IP_FAMILY, $API_SERVER_SETTINGS}"
    } >"$RUN/kind-config.yaml"
    kind create cluster --config "$RUN/kind-config.yaml" --kubeconfig "$RUN/kubeconfig" "${KIND_FLAGS[@]}"
    kubectl wait --for=condition=Ready nodes --all --timeout=180s >/dev/null
}

backend_nodes() { printf '%s\n' "$CLUSTER"-worker{,2,3}; }
backend_control_plane() { echo "$CLUSTER-control-plane"; }
backend_is_running() { [[ $(docker inspect --format '{{.State.Running}}' "$1" 2>/dev/null) == true ]]; }
backend_exec() { docker exec --privileged --interactive "$@"; }

# The control plane counts, since it runs an agent.
for_each_node() { in_parallel "$(backend_control_plane; backend_nodes)" "$@"; } # CMD...

backend_stop_node() {
    local id stopping
    id=$(docker inspect --format '{{.Id}}' "$1")
    docker stop --signal KILL "$1" >/dev/null &
    stopping=$!
    while sleep 0.5 && kill -0 "$stopping" 2>/dev/null; do end_frozen_actors "$id*"; done
    wait "$stopping"
}

# Ready may be left over from before the node stopped, so first wait for its kubelet to answer.
backend_start_node() {
    docker start "$1" >/dev/null
    wait_for 120 "the kubelet on $1" kubectl get --raw "/api/v1/nodes/$1/proxy/healthz" --request-timeout=2s
    kubectl wait --for=condition=Ready "node/$1" --timeout=120s >/dev/null
}

API_MANIFEST=/etc/kubernetes/manifests/kube-apiserver.yaml
API_MANIFEST_ASIDE=/etc/kubernetes/kube-apiserver.yaml

# Its kubelet does not start it again while the manifest is away.
backend_stop_api() {
    local pid
    pid=$(api_pid)
    on_control_plane sh -c "mv $API_MANIFEST $API_MANIFEST_ASIDE && kill -KILL $pid"
}

backend_start_api() { on_control_plane sh -c "[ ! -f $API_MANIFEST_ASIDE ] || mv $API_MANIFEST_ASIDE $API_MANIFEST"; }
