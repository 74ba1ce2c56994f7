image:
  # Required: where `cargo xtask image REF` pushed it.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # If set, it is used instead of the tag.
  digest: ""
imagePullSecrets: []

# More replicas are safe: they elect a leader, and the others stand by.
replicas: 1

# json or text
logFormat: json
# Additional flags for `oplift controller`, such as --certificate-lifetime=2160h.
extraArgs: []
# Additional environment variables, such as HTTPS_PROXY, NO_PROXY or OPLIFT_LOG, each with a name and a value.
extraEnv: []

cache:
  # Above this size, the controller evicts the least recently used content.
  size: 1Gi
  # Above this size, the kubelet evicts the pod. Keep it well above cache.size, which running
  # downloads and recently used entries may exceed.
  volumeSizeLimit: 4Gi

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    # Four runs of Helm may take 768Mi each, beside the controller.
    memory: 4Gi

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
# A cloud's workload identity asks for these two.
podLabels: {}
serviceAccountAnnotations: {}
