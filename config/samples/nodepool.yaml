# Up to three nodes for the Cluster "dev". "kubectl slipway catalog" lists the classes.
apiVersion: slipway.dev/v1alpha1
kind: NodePool
metadata:
  name: dev
spec:
  clusterName: dev
  class: local
  max: 3
  scaleDownAfter: 2m
