{{- if .Values.dashboard.enabled }}
{{- $own := .Values.dashboard }}
{{- $oidc := $own.oidc }}
{{- $name := print .Release.Name "-dashboard" }}
{{- $url := required "dashboard.url is needed: the address that people open" $own.url }}
{{- /* These differ from the controller's, so that its Service and its ServiceMonitor don't select the dashboard. */}}
{{- $selector := dict "app.kubernetes.io/name" "tidegate-dashboard" "app.kubernetes.io/instance" .Release.Name }}
{{- $global := dict "name" $name "labels" (merge (dict) $selector (include "tidegate.labels" . | fromYaml)) }}
{{- $metadata := merge (dict "namespace" .Release.Namespace) $global }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
# The dashboard reads for everyone, and asks the hub what each person may see and do. It can't impersonate anyone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $global | nindent 2 }}
rules:
  - apiGroups: [tidegate.dev, apps.kurator.dev, fleet.kurator.dev]
    resources: [rollouts, rolloutgroups, applications, fleets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if not $own.readOnly }}
  - apiGroups: [tidegate.dev, fleet.kurator.dev]
    resources: [rollouts, fleets]
    verbs:
      [patch, command, approve, skip-analysis, abort, pause, resume, retry, undo, freeze, unfreeze, cordon, uncordon]
  - apiGroups: [tidegate.dev]
    resources: [users]
    verbs: [command-as]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $global | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  # Sessions are kept in memory, so there can be only one.
  replicas: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $selector | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      {{- include "tidegate.pod" (list .) | nindent 6 }}
      containers:
        - name: dashboard
          {{- include "tidegate.image" . | nindent 10 }}
          args:
            - dashboard
            - {{ printf "--listen=%s:8080" .Values.listenAddress | quote }}
            - {{ print "--url=" $url | quote }}
            - {{ print "--oidc-issuer=" (required "dashboard.oidc.issuer is needed" $oidc.issuer) | quote }}
            - {{ print "--oidc-client-id=" (required "dashboard.oidc.clientID is needed" $oidc.clientID) | quote }}
            - {{ print "--oidc-scopes=" (join "," $oidc.scopes) | quote }}
            - {{ print "--oidc-username-claim=" $oidc.usernameClaim | quote }}
            - {{ print "--oidc-username-prefix=" $oidc.usernamePrefix | quote }}
            - {{ print "--oidc-groups-claim=" $oidc.groupsClaim | quote }}
            - {{ print "--oidc-groups-prefix=" $oidc.groupsPrefix | quote }}
            - {{ print "--session-seconds=" (int $own.sessionSeconds) | quote }}
            {{- if $oidc.clientSecret.secretName }}
            - --oidc-client-secret-file=/etc/tidegate/oidc/client-secret
            {{- end }}
            {{- if $oidc.ca.configMapName }}
            - --oidc-ca-file=/etc/tidegate/oidc/ca.crt
            {{- end }}
            {{- if $own.readOnly }}
            - --read-only
            {{- end }}
            {{- if .Values.rolloutsOnly }}
            - --rollouts-only
            {{- end }}
            {{- with .Values.watchNamespace }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
          {{- with $own.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /about, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $oidc.clientSecret.secretName $oidc.ca.configMapName }}
          volumeMounts:
            - {name: oidc, mountPath: /etc/tidegate/oidc, readOnly: true}
      volumes:
        - name: oidc
          projected:
            sources:
              {{- with $oidc.clientSecret.secretName }}
              - secret: {name: {{ quote . }}, items: [{key: {{ quote $oidc.clientSecret.key }}, path: client-secret}]}
              {{- end }}
              {{- with $oidc.ca.configMapName }}
              - configMap: {name: {{ quote . }}, items: [{key: {{ quote $oidc.ca.key }}, path: ca.crt}]}
              {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if $own.ingress.enabled }}
{{- $host := (urlParse $url).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- merge (dict "annotations" $own.ingress.annotations) $metadata | toYaml | nindent 2 }}
spec:
  {{- with $own.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $own.ingress.tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ quote $name }}, port: {name: http}}}
{{- end }}
{{- end }}
