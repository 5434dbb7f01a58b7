# Lets the provider renew its Lease, and manage the records that hosts share, in the namespace slipway-system.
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
