# What anybody may do in the namespace slipway-public: read the fronts' addresses and their authorities' certificates.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
