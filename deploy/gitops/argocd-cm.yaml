# Argo CD treats a kind without a health check as healthy, and would start the next sync wave
# before the operator runs. This is a patch; applying it could remove your other settings.
#
#   kubectl patch configmap argocd-cm -n argocd --patch-file deploy/gitops/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.oplift.dev_Subscription: &health |
    local current = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      -- A condition about an earlier spec says nothing about this one.
      if condition.observedGeneration == obj.metadata.generation then
        current[condition.type] = condition
      end
    end

    local ready = current.Ready
    if ready == nil then
      return {status = "Progressing", message = "Waiting for oplift to see this spec"}
    end
    local health = {status = "Progressing", message = ready.reason .. ": " .. ready.message}
    if current.Stalled ~= nil and current.Stalled.status == "True" then
      health.status = "Degraded"
    elseif ready.status == "True" and obj.metadata.deletionTimestamp == nil then
      health.status = "Healthy"
    end
    return health
  resource.customizations.health.oplift.dev_Catalog: *health
