apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tidegate.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- /* The roles are those in deploy/, named after the release and bound to its service account. */}}
{{- $release := .Release }}
{{- range $file, $wanted := dict "hub" true "hub-upgrades" .Values.clusterUpgrades "commands" true "member" .Values.hubAsMember "roles" .Values.userRoles }}
{{- range include "tidegate.file" (list $ (printf "deploy/%s.yaml" $file)) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- /* The policy that confines `patch` also serves roles that people write themselves, and the dashboard's. */}}
{{- $confines := and (eq $file "roles") (hasPrefix "ValidatingAdmissionPolicy" $object.kind) }}
{{- if and (or $wanted $confines) (not (has $object.kind (list "Namespace" "ServiceAccount"))) }}
  {{- $name := print $release.Name (trimPrefix "tidegate" $object.metadata.name) }}
  {{- /* `tidegate join` makes a tidegate-member of its own, if the hub also joins a fleet. */}}
  {{- if eq $file "member" }}{{ $name = print $name "-on-hub" }}{{ end }}
  {{- $_ := set $object.metadata "name" $name }}
  {{- $_ := merge $object.metadata (dict "labels" (include "tidegate.labels" $ | fromYaml)) }}
  {{- if $object.metadata.namespace }}{{ $_ := set $object.metadata "namespace" $release.Namespace }}{{ end }}
  {{- /* Each binding has the name of what it binds. */}}
  {{- if $object.roleRef }}
    {{- $_ := set $object.roleRef "name" $name }}
    {{- if eq $file "roles" }}
      {{- $_ := set (first $object.subjects) "name" $.Values.livenessGroup }}
    {{- else }}
      {{- $_ := set $object "subjects" (list (dict "kind" "ServiceAccount" "name" $release.Name "namespace" $release.Namespace)) }}
    {{- end }}
  {{- end }}
  {{- if eq $object.kind "ValidatingAdmissionPolicyBinding" }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
  {{- if and $.Values.rolloutsOnly $object.rules (eq $file "hub") }}
    {{- $rules := list }}
    {{- range $object.rules }}
      {{- if not (has "kustomize.toolkit.fluxcd.io" .apiGroups) }}{{ $rules = append $rules . }}{{ end }}
    {{- end }}
    {{- $_ := set $object "rules" $rules }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
