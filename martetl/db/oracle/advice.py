"""The system privileges that an Oracle mart's login lacks."""

from collections.abc import Collection

from martetl.db.advice import Advisor
from martetl.db.backend import Backend, Session
from martetl.db.types import Relation


class OracleAdvisor(Advisor):
    def mart_grants(
        self, backend: Backend, session: Session, tables: Collection[Relation], *, procedures: bool
    ) -> list[str]:
        held = {str(name).replace(" ANY ", " ") for (name,) in session.query("SELECT privilege FROM session_privs")}
        needed = ["CREATE TABLE", *["CREATE PROCEDURE"] * procedures]
        needed += ["CREATE SYNONYM"] * (backend.schema != backend.stage_schema)
        return [f"GRANT {name} TO {backend.dialect.quote(backend.schema)}" for name in needed if name not in held]


ADVISOR = OracleAdvisor()
