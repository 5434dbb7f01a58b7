# Refuses a request that would name a wrong creator. That happens only if creator-webhook.yaml has not corrected it.
# The condition makes the decision, so it holds whether or not the front answers. The front only words the refusal.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: slipway-creator
webhooks:
  - name: do-not-set-or-change-created-by.slipway.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    rules:
      - apiGroups: [slipway.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["*"]
    matchConditions:
      - name: wrong-creator
        expression: >-
          oldObject == null
          ? object.metadata.?annotations[?'slipway.dev/created-by'].orValue(request.userInfo.username) !=
            request.userInfo.username
          : object.metadata.?annotations[?'slipway.dev/created-by'] !=
            oldObject.metadata.?annotations[?'slipway.dev/created-by']
