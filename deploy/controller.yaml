# The controller, as the chart renders it with its default values.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
  namespace: tidegate-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
    spec:
      serviceAccountName: tidegate
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
      containers:
        - name: controller
          image: tidegate:0.1.0
          imagePullPolicy: IfNotPresent
          args: [controller, "--listen=0.0.0.0:8080", --leader-elect]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
spec:
  selector: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Has the address of each replica, for the Prometheus of a Fleet's `grafana` plugin.
apiVersion: v1
kind: Service
metadata:
  name: tidegate-replicas
  namespace: tidegate-system
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
  namespace: tidegate-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate, app.kubernetes.io/instance: tidegate}
