# One counter in the pool of counter.yaml. Set state to Paused to pause it, and back to resume it.
apiVersion: unpin.dev/v1alpha1
kind: PausedActor
metadata:
  name: alice
spec:
  pool: counters
  state: Running
