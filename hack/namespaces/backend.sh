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

NET=${UNPIN_NET:-10.213}
[[ ! -f $RUN/net ]] || NET=$(<"$RUN/net") # start-node must use the addresses that "up" used

PKI=$RUN/pki
HUB_IP=$NET.0.1
API_IP=$NET.255.1
HOST_IP=$NET.255.2
POD_CIDR=$NET.0.0/17
SERVICE_CIDR=$NET.128.0/20
API_SERVICE_IP=$NET.128.1
HOST_LINK=unpin-${NET//./-}
MACHINE_PATH=/opt/tools/bin:/usr/sbin:/usr/bin

source "$ROOT/hack/namespaces/processes.sh"
source "$ROOT/hack/namespaces/machines.sh"
source "$ROOT/hack/namespaces/pki.sh"
source "$ROOT/hack/namespaces/hub.sh"
source "$ROOT/hack/namespaces/nodes.sh"
source "$ROOT/hack/namespaces/images.sh"

backend_prepare() {
    local instead="start Docker to use kind instead"
    ((UID == 0)) || die "no container engine answers, and the namespace cluster needs root; $instead"
    [[ -d /sys/fs/cgroup/memory ]] || die "the namespace cluster needs cgroup v1; $instead"
    apt_install containerd runc containernetworking-plugins buildah skopeo mmdebstrap catatonit \
        iproute2 iptables conntrack openssl curl binutils procps jq
}

check_network() {
    local routes
    [[ $NET =~ ^[0-9]{1,3}\.[0-9]{1,3}$ ]] || die "UNPIN_NET must be two octets, such as 10.213"
    routes=$(ip route show root "$NET.0.0/16"; ip route show match "$NET.0.0/16" | sed /^default/d)
    [[ -z $routes ]] || die "$NET.0.0/16 overlaps a route of this host; set UNPIN_NET"
}

backend_up() {
    local node
    check_network
    echo "$NET" >"$RUN/net"
    choose_cgroups
    create_pki "https://$API_IP:6443"
    start_hub
    for node in $(backend_nodes); do create_node "$node"; done
    for_each_node boot_node
    wait_for 60 "the CA config map" kubectl get configmap kube-root-ca.crt
}

backend_down() {
    for_each_node power_off
    if is_running hub; then on hub ip link delete host 2>/dev/null || true; fi
    power_off hub
    remove_cgroups
}

backend_nodes() { printf '%s\n' node{1..3}; }
backend_control_plane() { echo hub; }
backend_is_running() { is_running "$1"; }
backend_exec() { on "$@"; }
backend_server_place() { echo "$API_IP nsenter --target $(pid_of hub) --net"; }

backend_stop_node() {
    power_off "$1"
    # The kernel would remove the link too, but only some time later.
    on hub ip link delete "$1" 2>/dev/null || true
}

backend_start_node() {
    backend_stop_node "$1" # clears what is left if the node died by itself
    boot_node "$1"
}
