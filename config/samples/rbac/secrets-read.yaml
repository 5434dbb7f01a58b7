# Allows reading and listing the secrets in this workspace's Vault.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding dev-secrets-read --clusterrole slipway-secrets-read --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-secrets-read
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources: [vaults]
    verbs: [get, list, watch, read]
