# Lets the provider publish its front's address in the namespace slipway-public.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-provider
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
