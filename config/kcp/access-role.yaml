# Lets anyone, even without a login, enter the provider workspace to read the namespace slipway-public.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-public
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
