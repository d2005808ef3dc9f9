# Built from docker/Dockerfile and pushed to your registry, such as registry.example.com/causpref:1.
image: ""
imagePullSecrets: []
# One of yours, such as an account that is bound to a role with access to the bucket.
serviceAccountName: ""

# Environment variables of every process, such as CAUSPREF_RETRAIN_SCHEDULE or AWS_ENDPOINT_URL.
settings:
  CAUSPREF_MODELS_URL: "" # s3://bucket/path

# The same, kept in a Secret. CAUSPREF_REDIS_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go here too.
secrets:
  CAUSPREF_DATABASE_URL: ""
  CAUSPREF_API_KEY: ""
  CAUSPREF_ADMIN_KEY: ""
# The name of a Secret of yours with those keys, to use instead.
existingSecret: ""

api:
  replicas: 2
  resources:
    requests:
      cpu: 1
      memory: 1Gi
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 1
  gpus: 0
  image: "" # in place of the one above. With a GPU, one built with TORCH=cuda
  resources:
    requests:
      cpu: 1
      memory: 4Gi
  nodeSelector: {}
  tolerations: []
