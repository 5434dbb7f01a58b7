# What the provider may do in the namespace slipway-public: say where its host's front is.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-provider
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
