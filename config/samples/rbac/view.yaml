# Allows reading everything except Secrets in this workspace's clusters. It cannot be escalated to admin.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding dev-view --clusterrole slipway-view --user NAME
#
# To limit it to some clusters, add resourceNames to the rule with the verb view.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-view
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources: [clusters, catalogs, clustertemplates, workspacequotas]
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [clusters]
    verbs: [view]
  - apiGroups: [slipway.dev]
    resources: [deletedclusters]
    verbs: [get, list, watch]
