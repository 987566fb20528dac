{{- $values := .Values }}
{{- $mounts := $values.extraVolumeMounts }}
{{- $volumes := $values.extraVolumes }}
{{- $labels := merge (include "tidegate.selector" . | fromYaml) $values.podLabels }}
{{- if ($values.identityUrls).azure }}
{{- $labels = merge $labels (dict "azure.workload.identity/use" "true") }}
{{- end }}
{{- $agents := $values.agents | default dict }}
{{- $profiles := $values.clusterProfiles | default dict }}
{{- $tls := ($values.tls).secretName }}
{{- if $tls }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" $tls)) }}
{{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/tidegate/tls" "readOnly" true) }}
{{- end }}
{{- if $profiles.configMapName }}
{{- $volumes = append $volumes (dict "name" "profiles" "configMap" (dict "name" $profiles.configMapName)) }}
{{- $mounts = append $mounts (dict "name" "profiles" "mountPath" "/etc/tidegate/profiles" "readOnly" true) }}
{{- end }}
{{- if $values.alertToken.secretName }}
{{- $secret := dict "secretName" $values.alertToken.secretName "items" (list (dict "key" $values.alertToken.key "path" "token")) }}
{{- $volumes = append $volumes (dict "name" "alert-token" "secret" $secret) }}
{{- $mounts = append $mounts (dict "name" "alert-token" "mountPath" "/etc/tidegate/alerts" "readOnly" true) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tidegate.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- with $values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- include "tidegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "tidegate.pod" (list . "affinity") | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tidegate.selector" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "tidegate.image" . | nindent 10 }}
          args:
            - controller
            - {{ printf "--listen=%s:8080" $values.listenAddress | quote }}
            {{- /* Even for one replica: two run while it is replaced. */}}
            - --leader-elect
            {{- if ne .Release.Name "tidegate" }}
            - {{ printf "--replicas-service=%s-replicas" .Release.Name | quote }}
            {{- end }}
            {{- if $values.rolloutsOnly }}
            - --rollouts-only
            {{- end }}
            {{- with $values.watchNamespace }}
            - {{ print "--watch-namespace=" . | quote }}
            {{- end }}
            {{- with $values.prometheus }}
            - {{ print "--prometheus=" . | quote }}
            {{- end }}
            {{- with $values.dashboard.url }}
            - {{ print "--dashboard-url=" . | quote }}
            {{- end }}
            {{- range $cloud, $urls := $values.identityUrls }}
            {{- range $urls }}
            - {{ printf "--%s-identity-url=%s" $cloud . | quote }}
            {{- end }}
            {{- end }}
            {{- if $values.alertToken.secretName }}
            - --alert-token-file=/etc/tidegate/alerts/token
            {{- end }}
            {{- if $tls }}
            - --tls-cert-file=/etc/tidegate/tls/tls.crt
            - --tls-key-file=/etc/tidegate/tls/tls.key
            {{- end }}
            {{- with $agents.address }}
            - {{ printf "--agent-listen=%s:8443" $values.listenAddress | quote }}
            - {{ print "--agent-address=" . | quote }}
            - --agent-replicas={{ max 1 $values.replicas }}
            {{- end }}
            {{- if $profiles.configMapName }}
            - --clusterprofile-provider-file=/etc/tidegate/profiles/providers.json
            - {{ $profiles.namespaces | default "" | join "," | required "clusterProfiles.namespaces is empty" | print "--clusterprofile-namespace=" | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if $agents.address }}
            - {name: agents, containerPort: 8443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http{{ if $tls }}, scheme: HTTPS{{ end }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http{{ if $tls }}, scheme: HTTPS{{ end }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml $values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tidegate.metadata" (list . dict) | nindent 2 }}
spec:
  selector: {{- include "tidegate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Has the address of each replica, for the Prometheus of a Fleet's `grafana` plugin.
apiVersion: v1
kind: Service
metadata:
  name: {{ print .Release.Name "-replicas" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "tidegate.selector" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tidegate.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tidegate.selector" . | nindent 6 }}
