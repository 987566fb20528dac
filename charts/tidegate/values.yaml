image:
  # Where you pushed the image that the Dockerfile builds.
  repository: tidegate
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader. The others accept alerts, and are ready to take over.
replicas: 2
# How long an upgrade gives each new replica to read the members, before it stops an old one.
minReadySeconds: 0

# They are upgraded with the release, and stay when it is uninstalled.
crds:
  # Rollout and the templates.
  tidegate: true
  # Application, Fleet and AttachedCluster. Turn it off if the hub has them already.
  kurator: true

# Beside a running Kurator: act on Rollouts only, with no right to Flux's objects.
rolloutsOnly: false
# Give the controller a member's role on the hub, for Rollouts that name no fleet.
hubAsMember: false
# Let the controller hold and lift the upgrades of Cluster API's Clusters.
clusterUpgrades: false
# Install the roles for viewers and release operators.
userRoles: true
# With userRoles, who may read the controller's Lease. Commands need that to say when no controller is acting.
livenessGroup: system:authenticated
# Refuse `helm uninstall` while the controller holds workloads.
uninstallCheck: true
# Act only in this namespace of the hub. By default in all.
watchNamespace: ""
# The Prometheus of clusters for which neither the cluster nor its Fleet names one.
prometheus: ""
# The exact addresses of the Prometheus servers, and of CloudWatch, that any Rollout may query with the controller's own
# cloud identity. Bind that identity with serviceAccountAnnotations. `azure` adds the pod label that Azure needs.
identityUrls:
  aws: []
  google: []
  azure: []
# "[::]" in a cluster that has only IPv6.
listenAddress: 0.0.0.0

# The Secret with the bearer token for POST /alerts, which is off without one.
alertToken:
  secretName: ""
  key: token

# A Secret with tls.crt and tls.key, with which port 8080 serves HTTPS. The ServiceMonitor also needs its ca.crt, and the
# name RELEASE.NAMESPACE.svc in the certificate.
tls:
  secretName: ""

# Tunnels from members that the hub can't dial. See docs/guides/agent.md.
agents:
  # HOST:PORT, at which agents reach the Service RELEASE-agents. Without it, no tunnel is accepted.
  address: ""
  serviceType: LoadBalancer
  serviceAnnotations: {}

# Members that are ClusterProfiles. See docs/guides/members.md.
clusterProfiles:
  # A ConfigMap with the key providers.json.
  configMapName: ""
  # The namespaces whose ClusterProfiles may use those providers.
  namespaces: []

networkPolicy:
  enabled: false
  # The peers that may reach port 8080, such as Prometheus and Alertmanager. With none, only the kubelet does.
  httpFrom: []
  # The peers that may reach the agents' port, including Flux. With none, anyone may.
  agentsFrom: []
  # Egress rules. With none, egress is not limited. The controller needs DNS, the hub, the members, and whatever its
  # metrics, hooks and notifications call.
  egress: []

# See `tidegate controller --help`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# The dashboard, behind an OpenID Connect login. See docs/guides/dashboard.md.
dashboard:
  enabled: false
  # The address that people open, such as https://tidegate.example.com.
  url: ""
  readOnly: false
  sessionSeconds: 28800
  oidc:
    issuer: ""
    clientID: ""
    # Leave the name empty for a client without a secret.
    clientSecret: {secretName: "", key: client-secret}
    # More CA certificates for the provider.
    ca: {configMapName: "", key: ca.crt}
    # The scopes to ask for besides openid. Some providers need `groups`.
    scopes: [email]
    # Set these as on your API server, so that a person has one name in both.
    usernameClaim: email
    usernamePrefix: ""
    groupsClaim: groups
    groupsPrefix: ""
  ingress:
    enabled: false
    className: ""
    annotations: {}
    tlsSecretName: ""
  extraEnv: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# There is no memory limit: use grows with the fleet, and a controller that is killed can't roll back.
resources:
  requests: {cpu: 100m, memory: 128Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
