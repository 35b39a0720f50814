# What machines need of this host, and the one link between it and them.
# shellcheck shell=bash

NET=${UNPIN_NET:-10.213}
[[ ! -f $RUN/net ]] || NET=$(<"$RUN/net") # start-node must use the addresses that "up" used

API_IP=$NET.255.1
HOST_IP=$NET.255.2
HOST_LINK=unpin-${NET//./-}

check_host() {
    local instead="or start Docker, to use kind on it"
    ((UID == 0)) || die "a cluster without a container engine needs root; run this as root, $instead"
    [[ -d /sys/fs/cgroup/memory ]] || die "a cluster without a container engine needs cgroup v1; boot with that, $instead"
}

prepare_host() {
    check_host
    apt_install containerd runc containernetworking-plugins buildah skopeo mmdebstrap catatonit \
        iproute2 iptables conntrack openssl curl binutils procps e2fsprogs jq xz-utils
}

check_network() {
    local routes
    [[ $NET =~ ^[0-9]{1,3}\.[0-9]{1,3}$ ]] || die "UNPIN_NET must be two octets, such as 10.213"
    routes=$(ip route show root "$NET.0.0/16"; ip route show match "$NET.0.0/16" | sed /^default/d)
    [[ -z $routes ]] || die "$NET.0.0/16 overlaps a route of this host; set UNPIN_NET"
}

claim_network() {
    check_network
    echo "$NET" >"$RUN/net"
}

# The machine does not forward, so it alone reaches the host.
link_to_host() { # MACHINE
    on "$1" sysctl -q net.ipv4.ip_forward=0
    ip link add "$HOST_LINK" type veth peer name host netns "$(pid_of "$1")"
    ip link set "$HOST_LINK" addrgenmode none
    ip address add "$HOST_IP/30" dev "$HOST_LINK"
    ip link set "$HOST_LINK" up
    on "$1" ip address add "$API_IP/30" dev host
    on "$1" ip link set host up
}

# The kernel would remove the link with the machine, but only some time later.
unlink_from_host() { if is_running "$1"; then on "$1" ip link delete host 2>/dev/null || true; fi; } # MACHINE
