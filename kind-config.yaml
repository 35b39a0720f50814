kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: unpin
nodes:
- role: control-plane
  image: &image kindest/node:v1.34.0
- {role: worker, image: *image}
- {role: worker, image: *image}
- {role: worker, image: *image}
kubeadmConfigPatches:
# A dead node turns NotReady after about 20 s, where the default is 50 s.
- |
  kind: ClusterConfiguration
  controllerManager:
    extraArgs:
      node-monitor-period: 2s
      node-monitor-grace-period: 20s
- |
  kind: KubeletConfiguration
  nodeLeaseDurationSeconds: 20
