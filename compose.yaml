# Scaled mode on one machine. docs/deploying.md explains it.
x-sayso: &sayso
  build: .
  restart: unless-stopped
  stop_grace_period: 40s
  environment:
    DATABASE_URL: postgres://sayso:${POSTGRES_PASSWORD:?set it to a long random word}@postgres/sayso
    REDIS_URL: redis://redis
    SAYSO_SECRET_KEY: ${SAYSO_SECRET_KEY:?set it to 50 or more random characters}
    SAYSO_URL: ${SAYSO_URL:-http://127.0.0.1:8000}
    SAYSO_DRAIN_SECONDS: ${SAYSO_DRAIN_SECONDS:-30}
    SAYSO_LOG_FORMAT: ${SAYSO_LOG_FORMAT:-json}
    SAYSO_LOG_LEVEL: ${SAYSO_LOG_LEVEL:-info}
    # These are passed on if they are set where you run `docker compose`.
    SAYSO_AGENTS:
    SAYSO_MODEL:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    SAYSO_LEASE_SECONDS:
    SAYSO_THREADS:
    SAYSO_DATABASE_CONNECTIONS:
    SAYSO_ALLOWED_HOSTS:
    SAYSO_CLIENT_IP_HEADER:
    SAYSO_TEMPLATES:
    SAYSO_TOKEN_RATE:
    SAYSO_SOCKETS:
    SAYSO_METRICS_TOKEN:
    SAYSO_SLACK_BOT_TOKEN:
    SAYSO_SLACK_APP_TOKEN:
    SAYSO_SLACK_API_URL:
    SAYSO_TRACES:
    SAYSO_OIDC_ISSUER:
    SAYSO_OIDC_CLIENT_ID:
    SAYSO_OIDC_CLIENT_SECRET:
    SAYSO_OIDC_SCOPES:
    SAYSO_OIDC_GROUPS_CLAIM:
    SAYSO_OIDC_CONTACT:
    SAYSO_OIDC_SESSION_HOURS:
    SAYSO_OIDC_ACCESS_DAYS:
    SAYSO_PASSWORDS:
    OTEL_EXPORTER_OTLP_ENDPOINT:
    OTEL_EXPORTER_OTLP_HEADERS:
    OTEL_SERVICE_NAME:
  volumes:
    - ./agents:/agents:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }

services:
  web:
    <<: *sayso
    command: serve --host 0.0.0.0
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  worker:
    <<: *sayso
    command: worker
    deploy:
      replicas: 2

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: sayso
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, sayso]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It carries only wake-ups, which the sweep sends again, so it needs no disk.
    command: [redis-server, --save, ""]

volumes:
  database:
