apiVersion: slipway.dev/v1alpha1
kind: Snapshot
metadata:
  name: dev-prepared
spec:
  clusterName: dev
