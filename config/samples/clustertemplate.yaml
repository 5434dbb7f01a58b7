# Apply this in a workspace, or in the provider workspace to offer it to all. Then:
#   kubectl slipway create shop --template team --param team=shop
apiVersion: slipway.dev/v1alpha1
kind: ClusterTemplate
metadata:
  name: team
spec:
  description: A namespace with a quota, and the team's own part of the Vault
  parameters:
    - name: team
      description: The team's name
      pattern: "[a-z]([-a-z0-9]{0,30}[a-z0-9])?"
    - name: pods
      description: How many pods the team may run
      type: Integer
      default: "20"
  cluster:
    idleTimeout: 30m
    secrets:
      paths: ["$(params.team)"]
  content:
    - name: team
      manifests:
        - apiVersion: v1
          kind: Namespace
          metadata:
            name: $(params.team)
            labels:
              pod-security.kubernetes.io/enforce: baseline
        - apiVersion: v1
          kind: ResourceQuota
          metadata:
            name: team
            namespace: $(params.team)
          spec:
            hard:
              pods: $(params.pods)
