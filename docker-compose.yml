# docker compose up --detach      the API, a worker, PostgreSQL and Redis
# docker compose run --rm demo    gives it the demo's model
# docker compose run --rm train   gives it a model of the tables in ./data, or in $CAUSPREF_DATA
# docs/docker.md has the rest.
name: causpref

x-causpref: &causpref
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The later file wins. An `environment` section here would outrank both.
  env_file:
    - path: docker/defaults.env
    - path: causpref.env
      required: false
  volumes:
    - home:/var/lib/causpref
    - secrets:/secrets:ro
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started
  logging: &logging
    driver: local

services:
  secrets:
    <<: *causpref
    command: [sh, /opt/causpref/make-secrets.sh, /secrets]
    volumes:
      - secrets:/secrets
    depends_on: {}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: causpref
      POSTGRES_DB: causpref
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets:/secrets:ro
    shm_size: 256mb
    healthcheck:
      # Over TCP, which the temporary server of a first start does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, causpref]
      interval: 5s
      retries: 12
    depends_on:
      secrets:
        condition: service_completed_successfully
    logging: *logging

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 10s
    logging: *logging

  migrate:
    <<: *causpref
    command: [causpref, migrate]
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *causpref
    command: [sh, /opt/causpref/with-keys.sh, /secrets, causpref, serve, --host, 0.0.0.0, --port, "8000"]
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - ${CAUSPREF_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      # Liveness: a new stack has no model yet, and is healthy all the same.
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1", 8000, timeout=3); c.request("GET", "/health/live"); assert c.getresponse().status == 200
      interval: 10s
      start_period: 30s

  worker:
    <<: *causpref
    command: [causpref, worker, --pulse, /tmp/worker-pulse]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD-SHELL, find /tmp/worker-pulse -mmin -1 | grep -q .]
      interval: 10s
      start_period: 30s

  demo:
    <<: *causpref
    profiles: [tools]
    command: [causpref, demo, --no-serve]

  train:
    <<: *causpref
    profiles: [tools]
    command: [causpref, train, /data]
    volumes:
      - home:/var/lib/causpref
      - secrets:/secrets:ro
      - ${CAUSPREF_DATA:-./data}:/data:ro

volumes:
  home:
  postgres:
  secrets:
