# Changes what is in the namespaces of this workspace's clusters, but for kube-* and slipway-system.
# It holds no right that leads to admin. It writes ExternalSecrets only together with the verb read on
# vaults, which secrets-read.yaml gives.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding dev-edit --clusterrole slipway-edit --user NAME
#
# To limit it to some clusters, add resourceNames to the rule with the verb edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-edit
rules:
  - nonResourceURLs: [/]
    verbs: [access] # kcp's right to enter the workspace
  - apiGroups: [slipway.dev]
    resources: [clusters, deletedclusters, catalogs]
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [clusters]
    verbs: [edit]
