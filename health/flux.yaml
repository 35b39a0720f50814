# Health rules for Flux: a patch for the Kustomization that applies pools, actors or Snapshots. See docs/gitops.md.
# Flux tries inProgress, failed and current in that order, and goes on waiting if none is true.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: any} # the patch's target names the real one
spec:
  healthCheckExprs:
  - apiVersion: unpin.dev/v1alpha1
    kind: PausedActor
    inProgress: status.?observedGeneration.orValue(0) != metadata.generation
    failed: >-
      status.phase in ['Failed', 'Lost'] || status.conditions.exists(c, c.type == 'Ready' && c.reason == 'NotListening')
    current: >-
      spec.state != 'Paused' && status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      || spec.state != 'Running' && status.phase == 'Paused'
      && status.conditions.exists(c, c.type == 'Paused' && c.status == 'True')
      && status.conditions.exists(c, c.type == 'Resumable' && c.status == 'True')
  - apiVersion: unpin.dev/v1alpha1
    kind: WorkerPool
    inProgress: status.?observedGeneration.orValue(0) != metadata.generation
    failed: >-
      status.conditions.exists(c, c.type == 'Ready' && c.reason in
      ['WorkersFailing', 'ImagePullFailed', 'TemplateRejected', 'NodeUnfit', 'ObjectStoreRefused', 'GuardNotRunning'])
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
  - apiVersion: unpin.dev/v1alpha1
    kind: Snapshot
    inProgress: status.?observedGeneration.orValue(0) != metadata.generation
    failed: >-
      status.conditions.exists(c, c.type == 'Ready' && c.reason in
      ['SnapshotLost', 'SnapshotDamaged', 'CheckpointFailed', 'AdoptionFailed', 'QuotaExceeded', 'RecoveryNeeded'])
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
