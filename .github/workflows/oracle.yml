name: Oracle

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  real-server:
    name: Contract and back end on Oracle Free
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    services:
      oracle:
        image: gvenzl/oracle-free:23-slim-faststart
        env:
          ORACLE_PASSWORD: martetl
        ports: ["1521:1521"]
        options: --health-cmd healthcheck.sh --health-interval 10s --health-timeout 5s --health-retries 30
      postgresql:
        image: postgres:17
        env:
          POSTGRES_PASSWORD: martetl
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready --host 127.0.0.1" --health-interval 5s --health-retries 30
    env:
      MARTETL_TEST_ORACLE_URL: oracle://system:martetl@127.0.0.1:1521/FREEPDB1
      MARTETL_TEST_POSTGRES_URL: postgresql://postgres:martetl@127.0.0.1:5432/postgres
      MARTETL_TEST_REQUIRE: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --editable ".[dev]"
      - run: python -m pytest -ra tests/oracle tests/contract
