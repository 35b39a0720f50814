# The worker nodes: containerd, the kubelet, kube-proxy and the pod network.
# shellcheck shell=bash

for_each_node() { # CMD...: run "CMD... NODE" for all nodes at once
    local paths=("$RUN"/machines/node*)
    in_parallel "${paths[*]##*/}" "$@"
}

node_ip() { echo "$NET.0.$((10 + ${1#node}))"; }
pod_subnet() { echo "$NET.${1#node}.0/24"; }

create_node() {
    create_disk "$1"
    configure_node "$1" "$(root_of "$1")" "$(node_ip "$1")" "$(pod_subnet "$1")"
}

configure_node() { # NAME ROOT-DIRECTORY ADDRESS POD-SUBNET
    local name=$1 root=$2 conf=$2/etc/kubernetes ip=$3
    mkdir -p "$root"/etc/{kubernetes,containerd,cni/net.d}
    new_kubeconfig "$name" "/O=system:nodes/CN=system:node:$name" "https://$HUB_IP:6443" \
        "IP:$ip,DNS:$name" >"$conf/kubelet.conf"
    new_kubeconfig "$name-proxy" /CN=system:kube-proxy "https://$HUB_IP:6443" >"$conf/kube-proxy.conf"
    cp "$PKI"/{ca.crt,"$name".crt,"$name".key} "$conf"

    # restrict_oom_score_adj, and oomScoreAdj below: lowering a score takes
    # CAP_SYS_RESOURCE, and test pods should not outrank the host's processes.
    cat >"$root/etc/containerd/config.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
END
    cat >"$root/etc/cni/net.d/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$4", "dataDir": "/run/cni-ipam"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
    cat >"$conf/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
tlsCertFile: /etc/kubernetes/$name.crt
tlsPrivateKeyFile: /etc/kubernetes/$name.key
clusterDNS: [$HUB_IP]
clusterDomain: cluster.local
resolvConf: ""
cgroupDriver: cgroupfs
volumePluginDir: /run/flex
failSwapOn: false
oomScoreAdj: 0
nodeLeaseDurationSeconds: 20
# The disk is the host's, and an image that is collected cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
END
    cat >"$conf/kube-proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/kube-proxy.conf}
mode: iptables
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
conntrack: {maxPerCore: 0}
END
}

connect_node() {
    local name=$1 path peer
    # Only the hub's network is entered, so that the node's pid means what it does here.
    nsenter --target "$(pid_of hub)" --net ip -batch - <<END
link add $name type veth peer name eth0 address $(printf '02:00:00:00:01:%02x' "${name#node}") netns $(pid_of "$name")
link set $name master br0 up
route replace $(pod_subnet "$name") via $(node_ip "$name")
END
    {
        echo "address add $(node_ip "$name")/24 dev eth0"
        echo "link set eth0 up"
        echo "route add $SERVICE_CIDR dev eth0" # kube-proxy rewrites only what has a route
        echo "route add $API_IP via $HUB_IP"
        for path in "$RUN"/machines/node*; do
            peer=${path##*/}
            [[ $peer == "$name" ]] || echo "route add $(pod_subnet "$peer") via $(node_ip "$peer")"
        done
        vm_routes
    } | on "$name" ip -batch -
    on "$name" sysctl -q net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

# The boot id tells this boot's Ready from one left over from before stop-node.
node_is_ready() {
    [[ $(kubectl get node "$1" -o jsonpath='{.status.nodeInfo.bootID}
        {.status.conditions[?(@.type=="Ready")].status} {.spec.taints[*].key}' | xargs) =~ \
        ^$2\ True(.*)$ && ! ${BASH_REMATCH[1]} =~ not-ready|unreachable ]]
}

boot_node() {
    local name=$1
    power_on "$name"
    connect_node "$name"
    mount_disk "$name"
    daemon "$name" containerd
    wait_for 60 "containerd on $name" on "$name" test -S /run/containerd/containerd.sock
    import_image "$PAUSE_IMAGE" "$name"
    daemon "$name" kubelet --config=/etc/kubernetes/kubelet.yaml \
        --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip="$(node_ip "$name")"
    daemon "$name" kube-proxy --config=/etc/kubernetes/kube-proxy.yaml
    wait_for 120 "$name to be Ready" node_is_ready "$name" "$(on "$name" cat /proc/sys/kernel/random/boot_id)"
    wait_for 60 "kube-proxy on $name" on "$name" curl -k --max-time 1 "https://$API_SERVICE_IP/livez"
}
