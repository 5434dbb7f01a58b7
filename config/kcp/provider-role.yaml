# All that the provider may do: find the export's endpoints, and use them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-provider
rules:
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [slipway.dev]
    verbs: [get, list, watch]
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [slipway.dev]
    verbs: [get, list, watch, create, update, patch, delete]
