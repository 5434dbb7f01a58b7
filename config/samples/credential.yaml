# A kubeconfig that reads the cluster "dev" for eight hours, in the Secret default/dashboard-credential.
apiVersion: slipway.dev/v1alpha1
kind: Credential
metadata:
  name: dashboard
spec:
  clusterName: dev
  role: view
  ttl: 8h
