# Put RULLOSS_PASSWORD and POSTGRES_PASSWORD (letters and digits) in deploy/.env, readable only by you. Then:
#   docker compose -f deploy/compose.yaml up                  # CPU workers
#   docker compose -f deploy/compose.yaml --profile gpu up    # and a GPU worker
name: rulloss

# The service `keys` builds the image, and the others wait for it.
x-image: &image
  image: rulloss
  pull_policy: never
  init: true
  restart: unless-stopped

# Whoever can reach a Dask scheduler can run code on it, so its members must show the key.
x-dask-keys: &dask-keys
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/dask.pem

x-dask: &dask
  <<: *image
  environment: *dask-keys
  volumes: ["keys:/keys:ro"]
  depends_on:
    keys: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect], interval: 5s, retries: 20}

  prefect:
    <<: *image
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: rulloss:${RULLOSS_PASSWORD:?set it in deploy/.env}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/rulloss/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      keys: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 40

  runner:
    <<: *image
    command: rulloss serve --scheduler tls://scheduler:8786
    stop_grace_period: 1m
    environment:
      <<: *dask-keys
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: rulloss:${RULLOSS_PASSWORD}
      RULLOSS_DATA: /data
      TZ: ${TZ:-UTC}
    volumes: ["store:/store", "keys:/keys:ro", "${RULLOSS_DATA:-./data}:/data:ro"]
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}

  keys:
    <<: *image
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    restart: "no"
    command:
      - sh
      - -c
      - >-
        test -s /keys/dask.pem ||
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=rulloss -keyout /keys/dask.pem -out /keys/dask.pem
    volumes: ["keys:/keys"]

  scheduler:
    <<: *dask
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  cpu-worker:
    <<: *dask
    command: >-
      dask worker tls://scheduler:8786 --protocol tls --nworkers ${CPU_WORKERS:-2} --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0

  gpu-worker:
    <<: *dask
    profiles: [gpu]
    command: >-
      dask worker tls://scheduler:8786 --protocol tls --resources GPU=1 --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  postgres:
  store:
  keys:
