# Allows writing, deleting and undeleting the secrets in this workspace's Vault, but not reading or destroying them.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding dev-secrets-write --clusterrole slipway-secrets-write --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-secrets-write
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources: [vaults]
    verbs: [get, list, watch, write]
