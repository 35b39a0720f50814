# These join the built-in roles view, edit and admin. Only the operator writes status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: unpin-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [unpin.dev]
  resources: [workerpools, pausedactors, snapshots]
  verbs: [get, list, watch]
- apiGroups: [unpin.dev]
  resources: [workerpools/status, pausedactors/status, snapshots/status, workerpools/scale]
  verbs: [get]
---
# A pool's template becomes pods, so give this only to those who may create pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: unpin-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [unpin.dev]
  resources: [workerpools, pausedactors, snapshots]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [unpin.dev]
  resources: [workerpools/scale]
  verbs: [get, update, patch]
- apiGroups: [unpin.dev]
  resources: [pausedactors/exec]  # commands and files in an actor. The policy unpin-console asks for it
  verbs: [create]
