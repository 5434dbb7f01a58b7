# Granted to system:authenticated, because kcp sees no more specific identity when the provider creates a mount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-mount
rules:
  - apiGroups: [tenancy.kcp.io]
    resources: [workspacetypes]
    resourceNames: [slipway-mount]
    verbs: [use]
