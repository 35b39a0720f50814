# The kind back end of hack/cluster. Each node is a container of the same name.
# shellcheck shell=bash

CLUSTER=unpin # as in kind-config.yaml

kind() { KIND_EXPERIMENTAL_PROVIDER=docker "$CACHE/kind/bin/kind" "$@"; }

backend_prepare() { "$ROOT/hack/setup" kind; }

backend_up() {
    kind create cluster --config "$ROOT/kind-config.yaml" --kubeconfig "$RUN/kubeconfig"
    kubectl wait --for=condition=Ready nodes --all --timeout=180s >/dev/null
}

backend_down() { kind delete cluster --name "$CLUSTER" --kubeconfig "$RUN/kubeconfig"; }

backend_nodes() { printf '%s\n' "$CLUSTER"-worker{,2,3}; }
backend_control_plane() { echo "$CLUSTER-control-plane"; }
backend_is_running() { [[ $(docker inspect --format '{{.State.Running}}' "$1") == true ]]; }
backend_exec() { docker exec --privileged --interactive "$@"; }

backend_stop_node() { docker stop --signal KILL "$1" >/dev/null; }

# Ready may be left over from before the node stopped, so first wait for its kubelet to answer.
backend_start_node() {
    docker start "$1" >/dev/null
    wait_for 120 "the kubelet on $1" kubectl get --raw "/api/v1/nodes/$1/proxy/healthz" --request-timeout=2s
    kubectl wait --for=condition=Ready "node/$1" --timeout=120s >/dev/null
}

backend_image_id() { docker image inspect --format '{{.Id}}' "$1"; }

backend_get_public_images() {
    local image
    for image in "$PYTHON_IMAGE" "$NODE_IMAGE"; do
        backend_image_id "$image" &>/dev/null || docker pull --quiet "$image" >&2
    done
}

backend_build() { docker build --tag "$1" "$2"; }

# "kind load" imports every platform of an image, and fails where Docker holds only this machine's.
backend_load() { # TAG
    local node
    docker save --output "$RUN/image.tar" "$1"
    for node in $(backend_control_plane) $(backend_nodes); do
        backend_is_running "$node" || { log "$node is stopped and does not get $1"; continue; }
        backend_exec "$node" ctr --namespace k8s.io images import - <"$RUN/image.tar" >/dev/null
    done
    rm "$RUN/image.tar"
}

backend_server_place() {
    docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' "$(backend_control_plane)"
}

backend_sandbox_env() { :; } # tests/sandbox needs root on this machine, which kind does not ask for
