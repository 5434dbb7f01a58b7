# What the provider may do in the namespace slipway-system: keep its Lease, and the records that hosts share.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-provider
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
