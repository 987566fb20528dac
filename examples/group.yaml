# `web` needs the new `api`, so the two are released and rolled back as one. Production waits for staging.
apiVersion: tidegate.dev/v1alpha1
kind: RolloutGroup
metadata: {name: store, namespace: shop}
spec:
  rollouts:
    - {name: api}
    - {name: web, after: [api]}
  waves:
    - {name: pilot, percent: 10}
    - {name: rest, approval: true}
---
apiVersion: tidegate.dev/v1alpha1
kind: Rollout
metadata: {name: api, namespace: shop}
spec:
  destination: {fleet: prod}
  trafficRoutingProvider: istio
  workload: {name: api}
  serviceName: api
  port: 8080
  rolloutPolicy:
    requires:
      - {rollout: api, namespace: shop-staging, soakSeconds: 3600}
    trafficRouting: {canaryStrategy: {stepWeights: [10, 50]}}
    trafficAnalysis: {compare: {}}
    notifications:
      - {type: github, secretRef: {name: api-repository}}
---
apiVersion: tidegate.dev/v1alpha1
kind: Rollout
metadata: {name: web, namespace: shop}
spec:
  destination: {fleet: prod}
  trafficRoutingProvider: istio
  workload: {name: web}
  serviceName: web
  port: 8080
  rolloutPolicy:
    trafficRouting: {canaryStrategy: {stepWeights: [10, 50]}}
    trafficAnalysis: {compare: {}}
