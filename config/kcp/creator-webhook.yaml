# The provider adds the front's URL and CA to each webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: slipway-creator
webhooks:
  # Records each object's creator. If the front does not answer, the request goes on without one. creator-guard.yaml
  # then refuses it if the client has written a wrong creator.
  - name: created-by.slipway.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - apiGroups: [slipway.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [clusters, clustertemplates, credentials, jointokens, nodepools, policies, snapshots]
    matchConditions:
      # The provider creates Snapshots and undeleted Clusters for their owners. kcp v0.26 calls it by the first name.
      - name: not-the-provider
        expression: >-
          !(request.resource.resource in ['clusters', 'snapshots'] && request.userInfo.username in
            ['system:serviceaccount:default:rest', 'system:serviceaccount:slipway-system:provider'])
      - name: new-or-changed
        expression: >-
          oldObject == null || object.metadata.?annotations[?'slipway.dev/created-by'] !=
            oldObject.metadata.?annotations[?'slipway.dev/created-by']
  # Confines developers to what they own. The provider adds a condition with the workspaces that have developers, and
  # leaves this webhook out if there is none.
  - name: developers.slipway.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - apiGroups: [slipway.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [clusters, credentials, deletedclusters, jointokens, nodeclaims, nodepools, snapshots]
    matchConditions:
      # On kcp v0.26, the provider is in the group system:kcp:admin.
      - name: not-kcp-or-the-provider
        expression: >-
          request.userInfo.username != 'system:serviceaccount:slipway-system:provider' &&
          !request.userInfo.?groups.orValue([]).exists(group, group in ['system:masters', 'system:kcp:admin',
            'system:kcp:logical-cluster-admin', 'system:kcp:external-logical-cluster-admin'])
