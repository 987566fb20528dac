# On the hub, with Cluster API: releases each new spec.topology.version of the Fleet's Clusters, wave by wave.
apiVersion: fleet.kurator.dev/v1alpha1
kind: Fleet
metadata:
  name: managed
  namespace: shop
spec:
  clusters:
    - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: eu-2}
    - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: us-2}
---
apiVersion: tidegate.dev/v1alpha1
kind: Rollout
metadata:
  name: kubernetes
  namespace: shop
spec:
  destination: {fleet: managed}
  trafficRoutingProvider: none
  workload: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: kubernetes}
  rolloutPolicy:
    trafficRouting:
      canaryStrategy:
        steps:
          - {weight: 10} # The control plane.
          - {weight: 50, durationSeconds: 1800} # The first worker pool.
          - {weight: 100, approval: true} # The other pools.
    alerts:
      - matchLabels: {severity: critical}
    windows:
      - {days: [Tue, Wed], start: "09:00", end: "15:00", timeZone: Europe/Berlin}
    waves:
      - name: pilot
        clusterSelector:
          matchLabels: {ring: pilot} # A label of the Cluster.
        bakeSeconds: 3600
      - name: rest
        approval: true
