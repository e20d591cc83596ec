# PostgreSQL, to use instead of the embedded one: see docs/database.md.
# With the profile `lab`, also the workbench and any number of workers: see docs/hosts.md.

x-lab: &lab
  profiles: [lab]
  build:
    context: .
    network: ${AGENTLAB_BUILD_NETWORK:-default}
    args:
      PYTHON_IMAGE: ${AGENTLAB_PYTHON_IMAGE:-python:3.13-slim}
      PIP_NO_INDEX: ${AGENTLAB_BUILD_OFFLINE:-0}
  depends_on:
    postgres:
      condition: service_healthy
  secrets: [signing-key]
  volumes:
    - captures:/home/lab/state/captures
  # Something must reap the processes that an agent's program leaves behind.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped

x-settings: &settings
  AGENTLAB_DATABASE_URL: postgresql://agentlab:${AGENTLAB_POSTGRES_PASSWORD:-}@postgres/agentlab
  AGENTLAB_SIGNING_KEY_FILE: /run/secrets/signing-key
  AI_GATEWAY_API_KEY: ${AI_GATEWAY_API_KEY:-}
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:-}

services:
  postgres:
    image: ${AGENTLAB_POSTGRES_IMAGE:-postgres:17}
    command: ["postgres", "-c", "max_connections=${AGENTLAB_POSTGRES_CONNECTIONS:-200}"]
    environment:
      POSTGRES_DB: agentlab
      POSTGRES_USER: agentlab
      POSTGRES_PASSWORD: ${AGENTLAB_POSTGRES_PASSWORD:?choose one in .env, as .env.example shows}
    ports:
      - "127.0.0.1:${AGENTLAB_POSTGRES_PORT:-54329}:5432"
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on the socket alone.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=agentlab"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  workbench:
    <<: *lab
    command: ["agentlab", "serve", "--host", "0.0.0.0", "--port", "8600"]
    environment:
      <<: *settings
      # Compose would demand a `:?` variable without the profile too. The workbench demands it.
      AGENTLAB_OPERATOR_TOKEN: ${AGENTLAB_OPERATOR_TOKEN:-}
      AGENTLAB_ALLOWED_HOSTS: ${AGENTLAB_ALLOWED_HOSTS:-}
    ports:
      - "127.0.0.1:${AGENTLAB_WORKBENCH_PORT:-8600}:8600"
    healthcheck:
      test:
        - CMD
        - python3
        - -Sc
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8600/healthz")
      interval: 10s

  worker:
    <<: *lab
    command: ["agentlab-worker", "--concurrency", "${AGENTLAB_WORKER_CONCURRENCY:-8}"]
    environment: *settings

secrets:
  signing-key:
    file: ${AGENTLAB_SIGNING_KEY_FILE:-/dev/null}

volumes:
  captures:
  data:
