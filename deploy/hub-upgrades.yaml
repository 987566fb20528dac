# Lets the controller release Kubernetes versions through Cluster API. Whoever can then create a Rollout in a namespace
# can hold the upgrades of its Clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-upgrades
rules:
  # `update` is for the annotations that hold an upgrade.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinepools]
    verbs: [get, list, watch]
  # To find Cluster API's controller, and read its feature gates.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-upgrades
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidegate-upgrades
subjects:
  - kind: ServiceAccount
    name: tidegate
    namespace: tidegate-system
