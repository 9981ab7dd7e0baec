# Merge this into the ConfigMap argocd-cm. Argo CD then waits for Riser's objects, and says why one is not healthy.
data:
  resource.customizations: |
    riser.io/*:
      health.lua: |
        local health = {status = "Progressing", message = "Riser has yet to see this generation."}
        for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
          if condition.observedGeneration == obj.metadata.generation then
            if condition.type == "Stalled" then
              local paused = condition.reason == "RolloutPaused" or condition.reason == "ApprovalRequired"
              return {status = paused and "Suspended" or "Degraded", message = condition.message}
            end
            if condition.type == "Ready" then
              health = {status = condition.status == "True" and "Healthy" or "Progressing", message = condition.message}
            end
          end
        end
        return health
