"""The Citus cluster in MARTETL_TEST_CITUS_URL. Each test drops its schemas mart and stage: run them in turn."""

import os

import pytest
from harness import Db

EMPTY = "DROP SCHEMA IF EXISTS mart, stage CASCADE"


@pytest.fixture
def citus():
    if not (url := os.environ.get("MARTETL_TEST_CITUS_URL")):
        pytest.skip("MARTETL_TEST_CITUS_URL is not set")
    coordinator = Db(url)
    coordinator.sql(EMPTY)
    yield coordinator
    coordinator.close()
