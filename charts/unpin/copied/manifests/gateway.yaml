apiVersion: v1
kind: Service
metadata: {name: unpin-gateway, namespace: unpin-system}
spec:
  selector: {app.kubernetes.io/name: unpin, app.kubernetes.io/component: gateway}
  ports:
  - {name: http, port: 80, targetPort: http}
---
# There is no PodDisruptionBudget: any budget would hold the drain of the last node for ever.
apiVersion: apps/v1
kind: Deployment
metadata: {name: unpin-gateway, namespace: unpin-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: unpin, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unpin
        app.kubernetes.io/component: gateway
        unpin.dev/role: gateway
        sidecar.istio.io/inject: "false" # see namespace.yaml
        istio.io/dataplane-mode: none
      annotations:
        linkerd.io/inject: disabled
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: unpin-gateway
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      terminationGracePeriodSeconds: 190 # 30 s of accepting, --hold-timeout, and 30 s for streams
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      # Tainted and cordoned nodes do not count, so both replicas still run when one node is left.
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {app.kubernetes.io/name: unpin, app.kubernetes.io/component: gateway}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: gateway
        image: unpin.local/unpin:0.1.0
        imagePullPolicy: IfNotPresent
        command: [tini, --, unpin, gateway]
        ports:
        - {name: http, containerPort: 8000}
        - {name: reports, containerPort: 7445}
        - {name: health, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 120
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          # With 5,000 open WebSockets. There is no limit, as the view grows with the cluster's pods.
          requests: {cpu: 100m, memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
