# What "slipway install --allow-bind" grants: to bind the export, and to make workspaces that come bound.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-bind
rules:
  - apiGroups: [apis.kcp.io]
    resources: [apiexports]
    resourceNames: [slipway.dev]
    verbs: [bind]
  - apiGroups: [tenancy.kcp.io]
    resources: [workspacetypes]
    resourceNames: [slipway]
    verbs: [use]
