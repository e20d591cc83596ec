# A PostgreSQL service to use instead of the embedded one. See docs/database.md.
services:
  postgres:
    image: postgres:17
    command: ["postgres", "-c", "max_connections=200"]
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

volumes:
  data:
