# The namespace back end of hack/cluster: real kubelets on one Linux machine, with no container engine.
#
# It needs root, Debian 12 and cgroup v1 (pure or hybrid). It is a test rig and no sandbox: a privileged
# pod is root on the host's kernel.
#
#   host NET.255.2 --veth-- NET.255.1 hub NET.0.1 --bridge-- nodeI NET.0.(10+I)
#                                                            pods  NET.I.0/24
#
# The hub does not forward and no machine has a default route, so nothing in the cluster reaches the outside.
# shellcheck shell=bash

source "$ROOT/hack/namespaces/host.sh"

PKI=$RUN/pki
HUB_IP=$NET.0.1
POD_CIDR=$NET.0.0/17
SERVICE_CIDR=$NET.128.0/20
API_SERVICE_IP=$NET.128.1

source "$ROOT/hack/namespaces/processes.sh"
source "$ROOT/hack/namespaces/machines.sh"
source "$ROOT/hack/namespaces/pki.sh"
source "$ROOT/hack/namespaces/hub.sh"
source "$ROOT/hack/namespaces/nodes.sh"
source "$ROOT/hack/namespaces/images.sh"

backend_check() {
    [[ $IP_FAMILY == ipv4 ]] || die "the namespace cluster has only IPv4; for IPv6, set UNPIN_BACKEND=kind"
    check_host
}

backend_prepare() { prepare_host; }
backend_build_machines() { :; } # they borrow this host's programs

backend_up() {
    local node
    claim_network
    choose_cgroups
    create_pki "https://$API_IP:6443"
    start_hub
    for node in $(backend_nodes); do create_node "$node"; done
    for_each_node boot_node
    wait_for 60 "the CA config map" kubectl get configmap kube-root-ca.crt
}

backend_down() {
    in_parallel "$(vm_names | xargs)" cut_vm_power
    for_each_node power_off
    unlink_from_host hub
    power_off hub
    remove_cgroups
}

backend_nodes() { printf '%s\n' node{1..3}; }
backend_control_plane() { echo hub; }
backend_is_running() { is_running "$1"; }
backend_exec() { if is_vm "$1"; then on_vm "$@"; else on "$@"; fi; }
backend_server_place() { echo "$API_IP nsenter --target $(pid_of hub) --net"; }

backend_stop_node() {
    if is_vm "$1"; then cut_vm_power "$1"; return; fi
    power_off "$1"
    # The kernel would remove the link too, but only some time later.
    on hub ip link delete "$1" 2>/dev/null || true
}

backend_start_node() {
    backend_stop_node "$1" # clears what is left if the node died by itself
    if is_vm "$1"; then boot_vm "$1"; else boot_node "$1"; fi
}

# The loop that would start it again is stopped meanwhile.
backend_stop_api() {
    local pid
    pid=$(api_pid)
    on hub ps -o ppid= -p "$pid" | xargs >"$RUN/api-loop"
    on hub kill -STOP "$(<"$RUN/api-loop")"
    on hub kill -KILL "$pid"
}

backend_start_api() { [[ ! -f $RUN/api-loop ]] || on hub kill -CONT "$(<"$RUN/api-loop")"; }
