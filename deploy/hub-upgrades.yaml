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
---
# Without --server-side, `kubectl apply` replaces the whole list of worker pools. That would lift their holds, and
# Cluster API could begin to upgrade them before the controller had put the holds back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-upgrades
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2]
        resources: [clusters]
        operations: [UPDATE]
  matchConditions:
    - name: has-deferred-pools
      expression: "'tidegate.dev/deferred-pools' in object.metadata.?annotations.orValue({})"
  variables:
    - name: deferred
      expression: object.metadata.annotations['tidegate.dev/deferred-pools'].split(',')
    - name: pools
      expression: >-
        object.spec.topology.workers.?machineDeployments.orValue([]) +
        object.spec.topology.workers.?machinePools.orValue([])
  validations:
    - expression: >-
        variables.pools.all(pool, !(pool.name in variables.deferred) ||
        'topology.cluster.x-k8s.io/defer-upgrade' in pool.?metadata.?annotations.orValue({}))
      message: >-
        this would upgrade a worker pool that tidegate holds; use `kubectl apply --server-side`, or to lift the hold
        remove the annotation tidegate.dev/deferred-pools too
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-upgrades
spec:
  policyName: tidegate-upgrades
  validationActions: [Deny]
