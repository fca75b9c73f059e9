"""Step 4: `before_reporting`, and what it did to the staged rows."""

from typing import NamedTuple

from martetl.run.structure import Structure
from martetl.run.user_steps import UserSteps


class Edit(NamedTuple):
    """A hook wrote, or may have written, a stage table, which now has this many rows."""

    rows: int


class RestageError(Exception):
    """A hook gave staged rows keys that were not read, so the table's rows cannot be told from part of the source."""


def before_reporting(structure: Structure, user: UserSteps) -> dict[str, Edit]:
    context, session = structure.context, structure.context.session
    stages = {name: context.work.of("stg", name) for name in structure.staged}
    hooked = bool(context.project.hooks["before_reporting"]) or any(
        step.phase == "stage" for step in structure.plan.steps
    )
    before = session.stamps(stages.values()) if hooked else {}
    for step in structure.plan.in_order("stage"):
        user.task(step.name, "reporting")
    user.hooks("before_reporting")
    after = session.stamps(stages.values()) if hooked else {}
    written = [
        name for name, stage in stages.items() if hooked and (before[stage] is None or before[stage] != after[stage])
    ]
    by_python = [name for name in stages if context.project.table(context.project.table(name).fed_by or name).python]
    rekeyed = [name for name in {*written, *by_python} if name in structure.layouts and _leaves_cover(structure, name)]
    if rekeyed:
        context.rekeyed |= dict.fromkeys(rekeyed, "a hook changes or adds keys in its staged rows")
        raise RestageError
    return {name: Edit(session.count(stages[name])) for name in written}


def _leaves_cover(structure: Structure, name: str) -> bool:
    target, cover = structure.layouts[name].target, structure.staged[name].extract.cover
    if cover.kind != "values" or name in structure.context.rekeyed or target.settings.action != "merge":
        return False
    spell = target.dialect
    covered = f"SELECT 1 FROM {spell.table(target.cover)} v WHERE {spell.equal(cover.columns, 'v', 's')}"
    known = f"s.{spell.quote(cover.columns[0])} IS NOT NULL"
    return structure.context.session.exists(
        f"SELECT 1 FROM {spell.table(target.stage)} s WHERE {known} AND NOT EXISTS ({covered})"
    )
