# A shared Throughline. See docs/teams.md#run-a-server-with-docker-compose.
name: throughline

x-throughline: &throughline
  build:
    context: .
    args:
      USER_ID: ${THROUGHLINE_USER_ID:-1000}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &environment
    THROUGHLINE_DATABASE_URL: postgresql://throughline@postgres/throughline
    PGPASSFILE: /secrets/pgpass
  volumes:
    - data:/data
    - secrets:/secrets:ro

services:
  password:
    <<: *throughline
    command: [make-database-password]
    network_mode: none
    environment:
      <<: *environment
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes:
      - secrets:/secrets

  postgres:
    # Releases of pgvector before 0.8.4 can corrupt an index during a vacuum.
    image: pgvector/pgvector:0.8.4-pg18
    # Statements and error details quote stored text, which must never reach a log.
    command: [postgres, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse, -c, work_mem=32MB]
    restart: unless-stopped
    shm_size: 512mb
    environment:
      POSTGRES_USER: throughline
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes:
      - postgres:/var/lib/postgresql
      - secrets:/secrets:ro
    depends_on:
      password: { condition: service_completed_successfully }
    healthcheck:
      # Over TCP, because the temporary server of a first start answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=throughline]
      interval: 5s
      start_period: 10m

  migrate:
    <<: *throughline
    command: [prepare-workspace]
    environment:
      <<: *environment
      SIGN_IN_URL: http://localhost:${THROUGHLINE_PORT:-7464}/sign-in
    depends_on:
      postgres: { condition: service_healthy }

  server:
    <<: *throughline
    restart: unless-stopped
    ports:
      - 127.0.0.1:${THROUGHLINE_PORT:-7464}:7464
    volumes:
      - data:/data
      - secrets:/secrets:ro
      - ${CLAUDE_TRANSCRIPTS:-nothing}:/home/throughline/.claude/projects:ro
      - ${CODEX_TRANSCRIPTS:-nothing}:/home/throughline/.codex/sessions:ro
    depends_on:
      migrate: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:7464/api/health', trust_env=False).raise_for_status()"]
      interval: 15s
      start_period: 1m

  worker:
    <<: *throughline
    command: [throughline, worker]
    restart: unless-stopped
    depends_on:
      migrate: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, python, -c, "import os, psycopg; psycopg.connect(os.environ['THROUGHLINE_DATABASE_URL'])"]
      interval: 1m

volumes:
  postgres:
  # config.toml, downloads, and the snapshots taken before migrations.
  data:
  secrets:
  # Empty. It stands in for transcripts that are not mounted.
  nothing:
