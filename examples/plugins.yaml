# On the hub, with Flux: a Fleet that installs its own monitoring and Kyverno. It replaces the Fleet in fleet.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plugins
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plugins
  namespace: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {kind: ServiceAccount, name: plugins, namespace: shop}
---
apiVersion: fleet.kurator.dev/v1alpha1
kind: Fleet
metadata:
  name: prod
  namespace: shop
spec:
  clusters:
    - {kind: AttachedCluster, name: eu-1}
    - {kind: AttachedCluster, name: us-1}
  plugin:
    serviceAccountName: plugins # Installs Thanos Query and Grafana on the hub.
    metric:
      prometheus:
        kubeStateMetrics: {enabled: true}
        extraArgs: {server: {retention: 2d}}
      thanos: {}
    grafana: {}
    policy:
      kyverno:
        chart: {version: 3.5.2}
        podSecurity: {standard: baseline}
    inWaves:
      waves:
        - name: pilot
          clusterSelector:
            matchLabels: {ring: pilot}
          bakeSeconds: 600
        - name: rest
