# Sandboxes for AI agents: each does nothing until a program runs commands in it. See docs/agent-sandbox.md.
apiVersion: unpin.dev/v1alpha1
kind: WorkerPool
metadata:
  name: sandboxes
spec:
  replicas: 3
  idleTimeout: 1m
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: actor
          image: python:3.12-slim
          command: [sleep, infinity]
          workingDir: /tmp
          env:
            - {name: HOME, value: /tmp}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
