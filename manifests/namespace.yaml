apiVersion: v1
kind: Namespace
metadata:
  name: unpin-system
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the agent
