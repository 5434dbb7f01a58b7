# Allows creating clusters, and being admin of one's own. It gives no role in other people's clusters: for that, bind
# view.yaml or edit.yaml as well.
# Apply it in the workspace, and then bind it:
#
#   kubectl create clusterrolebinding ann-developer --clusterrole slipway-developer --user ann
#
# Apply and delete the file as a whole. RBAC knows no owners, so it is Slipway's admission webhook that keeps developers
# from changing other people's objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-developer
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        slipway.dev/aggregate-to-developer: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-developer-read
  labels:
    slipway.dev/aggregate-to-developer: "true"
rules:
  - nonResourceURLs: [/]
    verbs: [access] # lets the subject enter the workspace
  - apiGroups: [slipway.dev]
    resources:
      [catalogs, clusters, clustertemplates, credentials, deletedclusters, jointokens, nodeclaims, nodepools, snapshots,
       vaults, workspacequotas]
    verbs: [get, list, watch]
  # A cluster's admin can read the Vault through it. Without this rule, a developer's clusters need
  # spec.secrets.enabled: false.
  - apiGroups: [slipway.dev]
    resources: [vaults]
    verbs: [read]
---
# Slipway gives this role the label above once it has seen its webhook refuse a developer here. Do not add it yourself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-developer-write
rules:
  - apiGroups: [slipway.dev]
    resources: [clusters]
    verbs: [own]
  - apiGroups: [slipway.dev]
    resources: [clusters, credentials, jointokens, nodepools, snapshots]
    verbs: [create, update, patch, delete]
  - apiGroups: [slipway.dev]
    resources: [deletedclusters, nodeclaims]
    verbs: [patch, delete]
---
# Slipway acts as this account to ask kcp what a user may do, to test its webhook, and to add that label.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway-reviewer
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-reviewer
rules:
  - nonResourceURLs: [/]
    verbs: [access]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [slipway-developer-write]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-reviewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-reviewer}
subjects:
  - {kind: ServiceAccount, namespace: default, name: slipway-reviewer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-reviewer-write
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-developer-write}
subjects:
  - {kind: ServiceAccount, namespace: default, name: slipway-reviewer}
---
# Slipway cannot see roles, so this tells it that the workspace has developers.
apiVersion: v1
kind: Secret
metadata:
  name: slipway-developer-role
  namespace: default
  annotations:
    kubernetes.io/description: Without this Secret, the role slipway-developer is read-only.
