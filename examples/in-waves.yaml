# On the hub, with Flux: releases each new version of a chart, and each edit of its values, wave by wave.
apiVersion: apps.kurator.dev/v1alpha1
kind: Application
metadata:
  name: ingress
  namespace: shop
spec:
  source:
    helmRepository: {url: "https://charts.example.com", interval: 10m}
  destination: {fleet: prod}
  syncPolicies:
    - name: ingress
      helm:
        chart: {spec: {chart: ingress-nginx, version: 4.x}}
        releaseName: ingress-nginx
        targetNamespace: ingress-nginx
        storageNamespace: ingress-nginx
        install: {createNamespace: true}
        values: {controller: {replicaCount: 2}}
      inWaves: # The Rollout is called ingress-delivery.
        trafficAnalysis:
          metrics:
            - name: failed-reloads
              thresholdRange: {max: 0}
              customMetric:
                query: sum(1 - nginx_ingress_controller_config_last_reload_successful)
        alerts:
          - matchLabels: {team: edge, severity: critical}
        waves:
          - name: pilot
            clusterSelector:
              matchLabels: {ring: pilot}
            bakeSeconds: 600
          - name: rest
