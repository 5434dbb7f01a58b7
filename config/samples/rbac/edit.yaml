# Allows editing every namespace of this workspace's clusters, except kube-* and slipway-system. It cannot be
# escalated to admin. Writing ExternalSecrets also needs the verb read on vaults, from secrets-read.yaml.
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
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources: [clusters, deletedclusters, catalogs, clustertemplates, workspacequotas]
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [clusters]
    verbs: [edit]
