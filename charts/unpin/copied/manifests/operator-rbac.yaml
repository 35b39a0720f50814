apiVersion: v1
kind: ServiceAccount
metadata: {name: unpin-operator, namespace: unpin-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: unpin-operator}
rules:
- apiGroups: [unpin.dev]
  resources: [workerpools, pausedactors, snapshots]
  verbs: [get, list, watch, patch]
- apiGroups: [unpin.dev]
  resources: [snapshots]
  verbs: [create, delete]
- apiGroups: [unpin.dev]
  resources: [pausedactors]  # those whose expireAfter has passed
  verbs: [delete]
- apiGroups: [unpin.dev]
  resources: [workerpools/status, pausedactors/status, snapshots/status]
  verbs: [update, patch]
- apiGroups: [unpin.dev]
  resources: [workerpools/finalizers, pausedactors/finalizers, snapshots/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [secrets]  # of pools' object stores and actors' env. It adds nothing to the right to create pods
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  # One for each pool holds its workers' idle program, and is replaced if it was changed. Actors' env reads others.
  resources: [configmaps]
  verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: unpin-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: unpin-operator}
subjects:
- {kind: ServiceAccount, name: unpin-operator, namespace: unpin-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: unpin-operator, namespace: unpin-system}
rules:
# RBAC cannot limit "create" to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [unpin-operator]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [unpin-authority, unpin-agent, unpin-gateway]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [unpin-leftovers]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: unpin-operator, namespace: unpin-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: unpin-operator}
subjects:
- {kind: ServiceAccount, name: unpin-operator, namespace: unpin-system}
