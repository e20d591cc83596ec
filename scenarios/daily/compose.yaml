# Daily as containers. The lab starts it: `agentlab stack up --runtime docker`.
x-python: &python
  build:
    context: .
    args:
      PYTHON_IMAGE: ${AGENTLAB_PYTHON_IMAGE:-python:3.13-slim}
  init: true
  cap_drop: [ALL]

services:
  db:
    image: ${AGENTLAB_POSTGRES_IMAGE:-postgres:17}
    command: [postgres, -c, shared_buffers=16MB, -c, fsync=off, -c, max_connections=20]
    stop_signal: SIGINT
    environment:
      POSTGRES_USER: daily
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD}
      POSTGRES_DB: postgres
      PGDATA: /var/lib/postgresql/data
    volumes:
      - cluster:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, daily, -d, postgres]
      interval: 1s
      retries: 60

  api:
    <<: *python
    command: [python3, /app/supervisor.py]
    depends_on:
      db: { condition: service_healthy }
    environment:
      DAILY_DATABASE_URL: postgresql://daily_api:${API_PASSWORD}@db:5432/postgres
      DAILY_FEED_SIZE: "20"
      OWNER_DATABASE_URL: postgresql://daily:${DATABASE_PASSWORD}@db:5432/postgres
      READER_TOKEN_SHA256: ${READER_TOKEN_SHA256}

  gateway:
    <<: *python
    command: [python3, /app/gateway.py]
    environment:
      DAILY_UPSTREAM_URL: http://api:8080

volumes:
  cluster:
