# Roles for people and pipelines on the hub. Bind one in a team's namespace, or in all with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tidegate.dev]
    resources: [rollouts, rolloutgroups, rollouttemplates, analysistemplates]
    verbs: [get, list, watch]
  - apiGroups: [apps.kurator.dev, fleet.kurator.dev, cluster.kurator.dev]
    resources: [applications, fleets, attachedclusters]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-operator
rules:
  - apiGroups: [tidegate.dev]
    resources: [rollouts, rolloutgroups, rollouttemplates, analysistemplates]
    verbs: [get, list, watch]
  - apiGroups: [apps.kurator.dev, fleet.kurator.dev, cluster.kurator.dev]
    resources: [applications, fleets, attachedclusters]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  # Commands and freezes are annotations. The verb `command` grants nothing: it marks its holder for the policy below.
  - apiGroups: [tidegate.dev, fleet.kurator.dev]
    resources: [rollouts, fleets]
    verbs: [patch, command]
  # These are for someone who also has one of the next roles, whose `limited-command` allows only the listed commands.
  - apiGroups: [tidegate.dev]
    resources: [rollouts]
    verbs: [approve, skip-analysis, override-freeze, abort, pause, resume, retry, undo, restart, abandon]
  - apiGroups: [fleet.kurator.dev]
    resources: [fleets]
    verbs: [freeze, unfreeze, cordon, uncordon]
---
# Approves a wave or a step that waits for approval.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-approve
rules:
  - apiGroups: [apps.kurator.dev, tidegate.dev]
    resources: [applications, rolloutgroups]
    verbs: [get, list]
  - apiGroups: [tidegate.dev]
    resources: [rollouts]
    verbs: [get, list, watch, patch, command, limited-command, approve]
---
# Stops a release.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-abort
rules:
  - apiGroups: [apps.kurator.dev, tidegate.dev]
    resources: [applications, rolloutgroups]
    verbs: [get, list]
  - apiGroups: [tidegate.dev]
    resources: [rollouts]
    verbs: [get, list, watch, patch, command, limited-command, abort, pause]
---
# Passes a step, a bake or a hold unchecked, or runs `promote --full`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-skip-analysis
rules:
  - apiGroups: [apps.kurator.dev, tidegate.dev]
    resources: [applications, rolloutgroups]
    verbs: [get, list]
  - apiGroups: [tidegate.dev]
    resources: [rollouts]
    verbs: [get, list, watch, patch, command, limited-command, skip-analysis]
---
# Commands read the controller's Lease to say when no controller is acting. A team's RoleBinding doesn't reach it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-liveness
  namespace: tidegate-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-liveness
  namespace: tidegate-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidegate-liveness
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
# RBAC can't limit `patch` to some fields, and whoever can change a Rollout's spec can run a Job in its members.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-operator
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [tidegate.dev, fleet.kurator.dev]
        apiVersions: ["*"]
        resources: [rollouts, fleets]
        operations: [UPDATE]
  matchConditions:
    - name: only-an-operator
      expression: >-
        authorizer.requestResource.check('command').allowed() && !authorizer.requestResource.check('update').allowed()
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
        + variables.before.filter(key, !(key in variables.after))
  validations:
    - expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.changed.all(key,
        key.startsWith('command.tidegate.dev/') || key.startsWith('cordon.tidegate.dev/') || key == 'tidegate.dev/freeze')
      reason: Forbidden
      message: a release operator may only give commands and freeze fleets; any other change needs the verb update
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-operator
spec:
  policyName: tidegate-operator
  validationActions: [Deny]
