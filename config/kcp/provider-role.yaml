# Lets the provider find and use the export's endpoints, use Hosts, Placements, Policies and ClusterTemplates, and register
# its webhooks.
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
  - apiGroups: [slipway.dev]
    resources: [hosts]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [slipway.dev]
    resources: [placements]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [slipway.dev]
    resources: [policies, clustertemplates]
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [hosts/status, policies/status]
    verbs: [update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [slipway-creator]
    verbs: [get, update]
