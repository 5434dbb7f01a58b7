# Apply this in the provider workspace. Every limit is optional.
apiVersion: slipway.dev/v1alpha1
kind: Policy
metadata:
  name: demo
spec:
  workspace: root:demo
  setBy: the platform team
  maxClusters: 20
  maxAwakeClusters: 5
  maxNodes: 10
  maxSnapshots: 50
  maxDatastoreMB: 500
  maxCredentialLifetime: 720h
  channels: [stable]
