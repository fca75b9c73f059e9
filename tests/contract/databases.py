"""What the contract needs to know of each kind of database. To add one, subclass `Database` and list it in conftest."""

from datetime import UTC, datetime
from decimal import Decimal


class Database:
    """A fresh mart or source. Tests write portable SQL, with unqualified names."""

    dialect = ""
    types = {}  # noqa: RUF012

    def __init__(self, server):
        self.server, self.url = server, server.url

    def create(self, table, key="", **columns):
        """`columns` are types as PostgreSQL spells them."""
        parts = [f"{name} {self.types.get(type_, type_)}" for name, type_ in columns.items()]
        self.sql(f"CREATE TABLE {table} ({', '.join(parts + [f'PRIMARY KEY ({key})'] * bool(key))})")

    def insert(self, table, *rows):
        for row in rows:
            self.sql(f"INSERT INTO {table} VALUES ({', '.join(map(self.literal, row))})")

    def literal(self, value):
        if isinstance(value, datetime):
            return f"TIMESTAMP '{value.isoformat(' ')}'"
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        return "NULL" if value is None else f"{Decimal(value):f}"

    def rows(self, query):
        """The rows in a fixed order, with NULL last."""
        return sorted(self.sql(query), key=lambda row: [(value is None, value or 0) for value in row])

    def table_settings(self, column):
        """More lines for the config of a table whose rows are identified, or grouped, by `column`."""
        return ""


class Postgres(Database):
    dialect = "postgresql"
    types = {"long text": "text"}  # noqa: RUF012

    def __init__(self, server):
        super().__init__(server)
        server.sql("SET search_path = public, mart, stage; SET timezone = 'UTC'")

    def sql(self, statement):
        return self.server.sql(statement)

    def connect(self):
        return self.server.connect(options="-c search_path=public,mart,stage")

    def literal(self, value):
        if isinstance(value, bytes):
            return f"'\\x{value.hex()}'"
        return f"'{value.isoformat()}'" if isinstance(value, datetime) else super().literal(value)

    def procedure(self, name, body):
        return f"CREATE OR REPLACE PROCEDURE {name}() LANGUAGE plpgsql AS $$ BEGIN {body} END $$;"

    def fail(self, message):
        return f"RAISE EXCEPTION '{message}';"

    def say(self, message):
        return f"RAISE NOTICE '{message}';"

    def instants(self, column, table):
        return [value for (value,) in self.rows(f"SELECT {column} FROM {table}")]


class Citus(Postgres):
    """The coordinator in MARTETL_TEST_CITUS_URL, emptied for each test."""

    def table_settings(self, column):
        return f'distribute_by = "{column}"'


class Oracle(Database):
    dialect = "oracle"
    types = {  # noqa: RUF012
        "integer": "NUMBER(9)",
        "numeric": "NUMBER",
        "text": "VARCHAR2(200 CHAR)",
        "long text": "CLOB",
        "bytea": "BLOB",
        "timestamp(0)": "DATE",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
    }

    def sql(self, statement):
        return self.server.sql(statement)

    def connect(self):
        return self.server.connect()

    def literal(self, value):
        if isinstance(value, bytes):
            return f"HEXTORAW('{value.hex()}')"
        if isinstance(value, datetime) and value.tzinfo:
            return f"TIMESTAMP '{value.isoformat(' ')[:-6]} {value.isoformat()[-6:]}'"
        return super().literal(value)

    def procedure(self, name, body):
        return f"CREATE OR REPLACE PROCEDURE {name} IS BEGIN {body} END;\n/\n"

    def fail(self, message):
        return f"RAISE_APPLICATION_ERROR(-20001, '{message}');"

    def say(self, message):
        return f"DBMS_OUTPUT.PUT_LINE('{message}');"

    def instants(self, column, table):
        rows = self.rows(f"SELECT CAST({column} AT TIME ZONE 'UTC' AS TIMESTAMP) FROM {table}")
        return [value and value.replace(tzinfo=UTC) for (value,) in rows]
