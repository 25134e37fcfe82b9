# Built from deploy/Dockerfile. Without a tag, that of the chart's appVersion.
image:
  repository: hearth
  tag: ""
  pullSecrets: []

# Point *.<domain> at the Service for endpoints, and api.<domain> at the one for the API.
endpointDomain: ""
# A Secret of the type kubernetes.io/tls, for *.<domain>. Without it, Hearth signs its own.
tlsSecret: ""

# postgres://user:password@host/database
database: ""
bucket:
  name: ""
  # Of S3, if it is not AWS's.
  url: ""
  region: us-east-1
  accessKeyId: ""
  secretAccessKey: ""
# Without it, the first install makes one and upgrades keep it.
joinToken: ""
# In place of the database, the bucket's key and the token: a Secret of yours with HEARTH_DATABASE,
# AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and HEARTH_JOIN_TOKEN.
existingSecret: ""

hostLostSeconds: 60
# More of the configuration file, in TOML, for control planes and agents alike.
settings: ""

controlPlane:
  replicas: 2
  serviceType: LoadBalancer
  resources:
    requests: {cpu: 250m, memory: 128Mi}

agent:
  engine: auto
  # Label the nodes that are to run microVMs. Guests take memory that Kubernetes does not count.
  nodeSelector:
    hearth/host: "true"
  tolerations: []
  # On each node, for the runtime files and the data folder.
  hostPath: /var/lib/hearth
  serviceType: LoadBalancer
  resources:
    requests: {cpu: 250m, memory: 256Mi}
