# Lets anyone read the fronts' addresses and CA certificates in the namespace slipway-public.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
