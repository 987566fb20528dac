# The controller's identity on the hub, and all that it may do there.
apiVersion: v1
kind: Namespace
metadata:
  name: tidegate-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate
  namespace: tidegate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-hub
rules:
  # `patch` is for finalizers, and for the annotation by which a shard claims an object.
  - apiGroups: [apps.kurator.dev]
    resources: [applications, applications/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.kurator.dev]
    resources: [attachedclusters, attachedclusters/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [fleet.kurator.dev]
    resources: [fleets, fleets/status]
    verbs: [get, list, watch, patch]
  # This exempts the controller from the policies on commands, should a role for people be bound to one of its groups.
  - apiGroups: [tidegate.dev, fleet.kurator.dev]
    resources: [rollouts, fleets]
    verbs: [update]
  - apiGroups: [cluster.kurator.dev, cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles]
    verbs: [get, list, watch]
  # Delivery and plugins. With --rollouts-only, these and the next two rules are not used.
  - apiGroups: [source.toolkit.fluxcd.io, kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io]
    resources: [gitrepositories, helmrepositories, ocirepositories, helmcharts, kustomizations, helmreleases]
    verbs: [get, list, watch, create, update, delete]
  # To learn whether this Flux has `spec.ignore`.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kustomizations.kustomize.toolkit.fluxcd.io]
    verbs: [get]
  # Its namespace is a second owner of each Flux object, so that garbage collection can't delete one too early.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [tidegate.dev]
    resources: [rollouts, rollouts/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [tidegate.dev]
    resources: [rolloutgroups, rolloutgroups/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [tidegate.dev]
    resources: [analysistemplates, rollouttemplates]
    verbs: [get, list, watch]
  # Secrets are watched by name only, and fetched only for a member's kubeconfig or a `secretRef`. `patch` is to
  # renew the tokens in the Secrets that `tidegate join` has made.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # A shard reads the Lease of another, which may be installed in any namespace, to learn whether that one is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # To notice when a missing CRD is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidegate-hub
subjects:
  - kind: ServiceAccount
    name: tidegate
    namespace: tidegate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-election
  namespace: tidegate-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  # With --agent-listen, for the key that the replicas share.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-election
  namespace: tidegate-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidegate-election
subjects:
  - kind: ServiceAccount
    name: tidegate
    namespace: tidegate-system
