# Granted to anybody, with or without a login, so that they get as far as the namespace slipway-public.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-public
rules:
  - nonResourceURLs: [/]
    verbs: [access] # kcp's right to enter the workspace
