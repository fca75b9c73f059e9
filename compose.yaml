# Databases for development, on loopback only. Their passwords are public: keep no real data in them.
#
#   docker compose up --wait                    postgresql://postgres:martetl@127.0.0.1:5432/postgres
#   docker compose --profile oracle up --wait   oracle://martetl:martetl@127.0.0.1:1521/FREEPDB1
#   docker compose --profile citus up --wait    postgresql://postgres@127.0.0.1:5433/postgres
#
# The tests make their own users, so MARTETL_TEST_ORACLE_URL is oracle://system:martetl@127.0.0.1:1521/FREEPDB1.

x-postgresql-health: &postgresql-health
  test: pg_isready --host 127.0.0.1 --username postgres
  interval: 2s
  retries: 60

x-citus: &citus
  image: citusdata/citus:13.0
  profiles: [citus]
  environment:
    POSTGRES_HOST_AUTH_METHOD: trust # the nodes connect to one another
  healthcheck: *postgresql-health

services:
  postgresql:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: martetl
    command: -c max_connections=200
    shm_size: 1gb
    ports: ["127.0.0.1:5432:5432"]
    healthcheck: *postgresql-health

  oracle:
    image: gvenzl/oracle-free:23-slim-faststart
    profiles: [oracle]
    environment:
      ORACLE_PASSWORD: martetl
      APP_USER: martetl
      APP_USER_PASSWORD: martetl
    ports: ["127.0.0.1:1521:1521"]
    healthcheck:
      test: [CMD, healthcheck.sh]
      interval: 5s
      retries: 60

  citus:
    <<: *citus
    ports: ["127.0.0.1:5433:5432"]
    depends_on:
      citus-worker-1: { condition: service_healthy }
      citus-worker-2: { condition: service_healthy }
    configs:
      - source: citus-nodes
        target: /docker-entrypoint-initdb.d/900-nodes.sql

  citus-worker-1: *citus
  citus-worker-2: *citus

configs:
  citus-nodes:
    content: |
      SELECT citus_set_coordinator_host('citus', 5432);
      SELECT citus_add_node('citus-worker-1', 5432);
      SELECT citus_add_node('citus-worker-2', 5432);
