# Argo CD's health checks for Slipway's kinds. Merge it into Argo CD's settings:
#
#   kubectl patch configmap argocd-cm --namespace argocd --type merge --patch-file health.yaml
#
# Argo CD allows a wildcard only under the key resource.customizations, so each kind has a key of its own here. The
# kinds that have no conditions need no check.
data:
  resource.customizations.health.slipway.dev_Cluster: &check |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready

    if status.observedGeneration ~= nil and status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for Slipway to apply the spec"}
    elseif conditions.Stalled ~= nil then
      return {status = "Degraded", message = conditions.Stalled.message}
    elseif conditions.Reconciling ~= nil then
      return {status = "Progressing", message = conditions.Reconciling.message}
    elseif ready == nil then
      return {status = "Progressing", message = "waiting for Slipway"}
    elseif ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    end
    return {status = "Suspended", message = ready.message}
  resource.customizations.health.slipway.dev_Credential: *check
  resource.customizations.health.slipway.dev_Host: *check
  resource.customizations.health.slipway.dev_JoinToken: *check
  resource.customizations.health.slipway.dev_NodeClaim: *check
  resource.customizations.health.slipway.dev_NodePool: *check
  resource.customizations.health.slipway.dev_Snapshot: *check
  resource.customizations.health.slipway.dev_Vault: *check
