---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
webhooks:
  - name: mwidget.example.test
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: webhook-service, namespace: system, path: /mutate-example-test-v1-widget}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [example.test], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
webhooks:
  - name: vwidget.example.test
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: webhook-service, namespace: system, path: /validate-example-test-v1-widget}
    failurePolicy: Fail
    sideEffects: None
    rules:
      - {apiGroups: [example.test], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
