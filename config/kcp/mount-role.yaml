# Granted to system:authenticated, which is all that kcp knows of the provider when it makes a mount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-mount
rules:
  - apiGroups: [tenancy.kcp.io]
    resources: [workspacetypes]
    resourceNames: [slipway-mount]
    verbs: [use]
