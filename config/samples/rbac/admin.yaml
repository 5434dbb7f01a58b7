# Allows managing this workspace's clusters, being cluster-admin in them, and full access to the workspace's
# secrets. A CI job needs nothing more.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding dev-admin --clusterrole slipway-admin --user NAME
#
# Anyone who can create a Credential or change a Cluster is effectively admin of every cluster in the workspace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-admin
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources: [clusters, catalogs, workspacequotas]
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [clusters]
    verbs: [admin]
  - apiGroups: [slipway.dev]
    resources: [clusters, clustertemplates, credentials, nodepools, jointokens, snapshots]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [slipway.dev]
    resources: [deletedclusters]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [slipway.dev]
    resources: [nodeclaims]
    verbs: [get, list, watch, patch, delete] # patch is for the annotation slipway.dev/discard-volumes
  - apiGroups: [slipway.dev]
    resources: [vaults]
    verbs: [get, list, watch, read, write, destroy, audit]
