# Granted by "slipway install --allow-bind". Allows binding the export, and creating workspaces of the type slipway.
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
