# Health rules for Argo CD: a patch for its ConfigMap argocd-cm. See docs/gitops.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm}
data:
  # A paused actor is Healthy and not Suspended, which would hold up the next sync wave.
  resource.customizations.health.unpin.dev_PausedActor: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    local conditions = {Ready = {}, Paused = {}, Resumable = {}}
    for _, each in ipairs(obj.status.conditions or {}) do
      conditions[each.type] = each
    end
    local ready, paused, resumable = conditions.Ready, conditions.Paused, conditions.Resumable
    if obj.status.phase == "Failed" or obj.status.phase == "Lost" or ready.reason == "NotListening" then
      return {status = "Degraded", message = ready.message}
    end
    if obj.spec.state ~= "Running" and obj.status.phase == "Paused" and paused.status == "True" then
      if resumable.status == "True" then
        return {status = "Healthy", message = paused.message}
      end
      return {status = "Progressing", message = resumable.message}
    end
    if ready.status ~= "True" then
      return {status = "Progressing", message = ready.message}
    end
    if obj.spec.state == "Paused" then
      return {status = "Progressing", message = paused.message}
    end
    return {status = "Healthy", message = ready.message}
  resource.customizations.health.unpin.dev_WorkerPool: |
    local faults = {
      WorkersFailing = true, ImagePullFailed = true, TemplateRejected = true, NodeUnfit = true,
      ObjectStoreRefused = true, GuardNotRunning = true,
    }
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, each in ipairs(obj.status.conditions or {}) do
        if each.type == "Ready" and each.status == "True" then
          return {status = "Healthy", message = each.message}
        elseif each.type == "Ready" then
          return {status = faults[each.reason] and "Degraded" or "Progressing", message = each.message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the operator."}
  resource.customizations.health.unpin.dev_Snapshot: |
    local faults = {
      SnapshotLost = true, SnapshotDamaged = true, CheckpointFailed = true, AdoptionFailed = true,
      QuotaExceeded = true, RecoveryNeeded = true,
    }
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, each in ipairs(obj.status.conditions or {}) do
        if each.type == "Ready" and each.status == "True" then
          return {status = "Healthy", message = each.message}
        elseif each.type == "Ready" then
          return {status = faults[each.reason] and "Degraded" or "Progressing", message = each.message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the operator."}
