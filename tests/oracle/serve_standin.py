"""Start seerdb's Mirror, which speaks Oracle's wire protocol in front of PostgreSQL. Takes the Mirror's arguments."""

import re

from seerdb.server import launcher
from seerdb.server.backends import postgres

# The Mirror's own set-up script is written for PostgreSQL 16 and a newer orafce.
FOR_POSTGRESQL_15 = {
    "ELSE $1 IS JSON END": "ELSE true END",
    "orafce.oracle_compatibility_date_limit": "standin.date_limit",
}


def rewriting(execute):
    """The Mirror does not translate the SAMPLE clause, and takes the words of a comment for names."""

    def rewritten(self, sql, binds=()):
        sql = re.sub(r"(?m)^ *--.*", "", sql).replace(" SAMPLE BLOCK (", " TABLESAMPLE SYSTEM (")
        return execute(self, sql, binds)

    return rewritten


if __name__ == "__main__":
    for name, text in list(vars(postgres).items()):
        if name.isupper() and isinstance(text, str):
            for old, new in FOR_POSTGRESQL_15.items():
                text = text.replace(old, new)
            setattr(postgres, name, text)
    postgres.PostgresBackend.execute = rewriting(postgres.PostgresBackend.execute)
    launcher.main()
