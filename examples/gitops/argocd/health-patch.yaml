# A patch for argocd-cm. It replaces any resource.customizations that you have: merge those in first.
data:
  # A key with a wildcard works only in this form.
  resource.customizations: |
    "sallyport.dev/*":
      health.lua: |
        local status = obj.status or {}
        if obj.kind == "ToolApproval" then
          return {status = "Healthy"}
        end
        if status.observedGeneration ~= obj.metadata.generation then
          return {status = "Progressing", message = "Sallyport has not observed this generation yet"}
        end
        local health = {status = "Progressing"}
        for _, condition in ipairs(status.conditions or {}) do
          if condition.type == "Stalled" and condition.status == "True" then
            return {status = "Degraded", message = condition.message}
          elseif condition.type == "Ready" then
            health = {status = condition.status == "True" and "Healthy" or "Progressing", message = condition.message}
          end
        end
        if status.phase == "PendingApproval" then
          health.status = "Suspended"
        end
        return health
    # Without this, a sync wave does not wait for the Application in the wave before.
    argoproj.io/Application:
      health.lua: |
        return (obj.status or {}).health or {status = "Progressing"}
