# Health checks for Argo CD: kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
data:
  resource.customizations.health.ktunnels.int128.github.io_Proxy: &check |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Tollgate has not seen this spec yet"}
    end
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    if conditions.Stalled then
      return {status = "Degraded", message = conditions.Stalled.message}
    end
    local deciding = conditions.Reconciling or conditions.Ready or {}
    if deciding.type == "Ready" and deciding.status == "True" then
      return {status = "Healthy", message = deciding.message}
    end
    return {status = "Progressing", message = deciding.message}
  resource.customizations.health.ktunnels.int128.github.io_Tunnel: *check
  resource.customizations.health.tollgate.dev_Function: *check
  resource.customizations.health.tollgate.dev_NodePool: *check
