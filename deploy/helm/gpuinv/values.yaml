# Build it with the project's Dockerfile, and push it to a registry of yours.
image: gpuinv:local
imagePullSecrets: []

server:
  enabled: true
  # More than one needs PostgreSQL.
  replicas: 1
  # A Secret whose key `url` is postgres://USER:PASSWORD@HOST/DATABASE. Without it the store is SQLite, on a volume.
  postgresSecret: ""
  storage:
    size: 20Gi
    className: ""
  # Any flag, as its variable.
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# With server.enabled=false: a server elsewhere, and a Secret with its tokens under the keys `join` and `scheduler`.
external:
  address: ""
  tokenSecret: ""

agent:
  enabled: true
  # For `gpuinv diag`. Add 1Gi for each GPU to the limit on memory.
  allowDiag: false
  # Lets a new machine join under the name of one that is gone. It counts when the join token is made.
  rejoin: false
  # Empty where NVIDIA's runtime is the default, and in the GPU Operator's NRI mode.
  runtimeClassName: nvidia
  # False for other makers' GPUs.
  nvidia: true
  # Empty means the nodes that have nvidia.com/gpu.present, or all nodes if agent.nvidia is false.
  nodeSelector: {}
  env: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 1Gi}

controller:
  enabled: true
  # Keeps new pods off GPUs that are unhealthy or cordoned.
  taint: false
  maxTainted: 20%
  # Only logs what it would change, and has no right to write.
  dryRun: false
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# For the Prometheus Operator. The labels are those that your Prometheus selects by.
monitoring:
  serviceMonitor: false
  rules: false
  labels: {}
