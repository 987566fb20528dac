# Stand-ins for Kurator's own CRDs of the kinds that tidegate also defines: the same names, and no validation.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.apps.kurator.dev
spec:
  group: apps.kurator.dev
  scope: Namespaced
  names: {kind: Application, plural: applications}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.fleet.kurator.dev
spec:
  group: fleet.kurator.dev
  scope: Namespaced
  names: {kind: Fleet, plural: fleets}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: attachedclusters.cluster.kurator.dev
spec:
  group: cluster.kurator.dev
  scope: Namespaced
  names: {kind: AttachedCluster, plural: attachedclusters}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            # As in Kurator's, there is no field for a Prometheus.
            spec:
              type: object
              properties:
                kubeconfig: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
