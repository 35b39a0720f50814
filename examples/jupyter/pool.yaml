# A JupyterLab server for each user, paused while its user is away. See docs/jupyter.md.
apiVersion: v1
kind: Namespace
metadata:
  name: notebooks
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: unpin.dev/v1alpha1
kind: WorkerPool
metadata:
  name: jupyter
  namespace: notebooks
spec:
  autoscaling: {minReplicas: 1, maxReplicas: 20, spareSlots: 1}
  idleTimeout: 5m
  idleWhen:
    cpuBelow: 100m # a kernel that computes is not paused
    streamsSilentFor: 10m # the WebSockets of an open tab do not keep it awake
  gateway:
    allowFrom: [traefik] # the namespace of your ingress controller
    exclusive: true # Jupyter asks for no password here, so nobody may go around the gateway
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: actor
          image: unpin.local/jupyter:4 # from the Dockerfile in this folder
          command:
            - jupyter
            - lab
            - --no-browser
            - --ip=*
            - --IdentityProvider.token= # the gateway checks the user's token
            - --ServerApp.trust_xheaders=True
          ports:
            - containerPort: 8888
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi, ephemeral-storage: 5Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
# A server with no token would run anyone's code.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: notebooks-have-tokens
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [unpin.dev], apiVersions: ["*"], resources: [pausedactors], operations: [CREATE, UPDATE]}
  validations:
    - expression: has(object.spec.tokenSha256)
      message: every actor in this namespace needs spec.tokenSha256, because the ingress lets anyone call it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: notebooks-have-tokens
spec:
  policyName: notebooks-have-tokens
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: notebooks}
