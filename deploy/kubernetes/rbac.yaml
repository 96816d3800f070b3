apiVersion: v1
kind: ServiceAccount
metadata: {name: weft-operator, namespace: weft-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: weft-operator}
rules:
  # patch is for the finalizer.
  - {apiGroups: [fabric.weft], resources: [fabricintents], verbs: [get, list, watch, patch]}
  - {apiGroups: [fabric.weft], resources: [fabricintents/status], verbs: [update]}
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: weft-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weft-operator}
subjects:
  - {kind: ServiceAccount, name: weft-operator, namespace: weft-system}
---
# For pods that run `weft kubernetes wait`. Bind it in their namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: weft-waiter}
rules:
  - {apiGroups: [fabric.weft], resources: [fabricintents], verbs: [get]}
---
# Whoever may edit a namespace may book for it. The status stays the operator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weft-editor
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [fabric.weft]
    resources: [fabricintents]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weft-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [fabric.weft], resources: [fabricintents], verbs: [get, list, watch]}
