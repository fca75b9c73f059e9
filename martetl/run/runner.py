"""A run, step by step."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timedelta

from martetl.errors import TransientError
from martetl.ledger import log, state
from martetl.ledger.records import RunRecord
from martetl.ledger.state import TableState
from martetl.project.model import Script
from martetl.project.points import POINTS
from martetl.project.project import Project
from martetl.run import resume, verification
from martetl.run.context import Context
from martetl.run.definitions import Definitions
from martetl.run.edits import RestageError, before_reporting
from martetl.run.lock import reconnect
from martetl.run.options import Result
from martetl.run.plan import Plan, make_plan
from martetl.run.publishing import Publisher
from martetl.run.staging import Staged, Staging, requests_for
from martetl.run.stamps import lasting
from martetl.run.structure import build_structure
from martetl.run.user_steps import UserSteps, hook_code, resolve_hooks, user_code
from martetl.sources.reader import Request
from martetl.sources.readers import reader_for


def expanded(context: Context) -> Project:
    """The project with a table for each match of a wildcard."""
    if not any("*" in name for name in context.project.tables):
        return context.project
    from martetl.sources.wildcards import expand

    return expand(context.project, context.mart, context.backend)


class Runner:
    """`failed` is the run to resume. `flush` returns once the log is written."""

    definitions: Definitions
    moment: datetime
    """The publication's stamp."""

    def __init__(
        self, context: Context, failed: RunRecord | None, last_published: datetime | None, flush: Callable[[], None]
    ) -> None:
        self.context, self.failed, self.last_published, self.flush = context, failed, last_published, flush
        self.user = UserSteps(context)
        self.requests: dict[str, Request] = {}
        self.result = Result(context.journal.run, context.journal.steps)

    def run(self) -> Result:
        context, rehearsal = self.context, self.context.options.rehearsal
        self._take_stock()
        if self.failed and self.failed.published_at:
            self._repeat_post_etl(self.failed)
            return self.result
        with (
            context.transaction(guarded=True, end=self._undo)
            if rehearsal and context.backend.transactional_ddl
            else nullcontext()
        ):
            if context.in_transaction:
                context.session.expect_ddl()
            plan = self._prepare()  # 0
            staged = self._resumed(plan)
            if staged is None and not rehearsal and context.project.hooks["before_stage"]:
                with context.transaction(guarded=True):
                    self.user.hooks("before_stage")  # 1
                plan = self._plan()
            while True:
                staged = self._stage(plan) if staged is None else staged  # 2
                try:
                    publisher = self._publish(plan, staged)  # 3 to 8
                    break
                except RestageError:
                    context.journal.record(
                        "stage", "restage", "SUCCEEDED", f"{', '.join(context.rekeyed)}: reading in full"
                    )
                    staged = None
        if not rehearsal:
            self._post_etl(publisher)  # 9
            self._after_commit(publisher)
        return self.result

    def _publish(self, plan: Plan, staged: dict[str, Staged]) -> Publisher:
        context, hooks = self.context, self.user.hooks
        structure = build_structure(context, plan, staged, self.definitions)
        self.definitions = structure.definitions
        if any(
            hook.procedure not in context.routines
            for hooks_ in context.project.hooks.values()
            for hook in hooks_
            if hook.procedure
        ):
            self._resolve_hooks(())
        publisher = Publisher(structure, self.user)
        with context.transaction(guarded=True, end=self._undo if context.options.rehearsal else self._commit):
            publisher.open()
            publisher.edits = before_reporting(structure, self.user)
            publisher.phase("reporting")
            hooks("after_reporting")
            hooks("before_signal_helper")
            publisher.phase("signal_helper")
            hooks("after_signal_helper")
            self.moment = self._next_moment()
            publisher.close("publish", self.moment)
            if context.options.mode == "verify":
                self.result.differences = verification.differences(publisher)
                self.result.unchecked = list(verification.unchecked(publisher))
        return publisher

    def _post_etl(self, publisher: Publisher) -> None:
        with self.context.transaction(guarded=True, end=self._commit_post_etl):
            self.user.hooks("after_etl")
            publisher.phase("post_etl")
            publisher.close("post_etl", self.moment)

    def _after_commit(self, publisher: Publisher) -> None:
        context, plan = self.context, publisher.plan
        for step in plan.in_order("post_etl"):
            if (
                step.kind == "script"
                and step.file
                and (settings := context.project.scripts.get(step.name, Script())).autocommit
            ):
                self.user.script(step.file, settings)
        for name, export in context.project.exports.items():
            from martetl.run.exports import write_export

            query = (
                export.query
                or f"SELECT * FROM {context.backend.dialect.table(context.work.published(export.table or name))}"
            )
            with context.step("after_commit", name, export) as record:
                record.rows_read, record.detail = write_export(
                    name, export, context.session, query, context.project.root
                )
        self._release_sources(publisher)
        for callback in context.after_commit:
            callback()

    def _release_sources(self, publisher: Publisher) -> None:
        """A file is put away only when every table that reads its folder has published."""
        context, project = self.context, self.context.project
        behind = {
            project.table(t.fed_by or name).source
            for name, t in project.transfers.items()
            if t.enabled and name not in publisher.states
        }
        for name, request in self.requests.items():
            source = request.table.source or ""
            if source not in behind and project.sources[source].path:
                reader = reader_for(project, source, context.mart, context.backend)
                try:
                    if done := reader.published(request, publisher.structure.staged[name].extract):
                        context.journal.record("after_commit", name, "SUCCEEDED", done)
                except Exception:
                    with context.journal.step("after_commit", name):
                        raise

    # Steps 0 and 2

    def _take_stock(self) -> None:
        """What the mart holds before anything is done to it. The record of a table that was dropped goes."""
        context, session, work = self.context, self.context.session, self.context.work
        try:
            context.project = project = expanded(context)
        except Exception:
            with context.journal.step("stage", "wildcards"):
                raise
        self.targets = {name: project.table(name).into or name for name in (*project.transfers, *project.selects)}
        found = session.tables([*map(work.published, self.targets.values()), *context.ledger.relations.values()])
        self.user.protect({relation: found[relation] for relation in context.ledger.relations.values()})
        existing = {target for target in self.targets.values() if work.published(target) in found}
        self.states = state.load(context.ledger, session, "etl_table", TableState)
        dropped = [
            n
            for n, target in self.targets.items()
            if n in self.states and target not in existing and project.table(n).publish
        ]
        with context.transaction():
            context.ledger.delete(session, "etl_current_run")
            context.ledger.insert(session, "etl_current_run", [(context.run_id, context.journal.run.load_type)])
            if dropped:
                context.ledger.delete(session, "etl_table", session.dialect.among("table_name", dropped))
        self.states = {name: one for name, one in self.states.items() if name not in dropped}
        published = {target for name, target in self.targets.items() if project.table(name).publish}
        self.definitions = Definitions(
            context, self.targets.keys() | published, existing | (self.targets.keys() - published)
        )
        if not (self.failed and self.failed.published_at):
            keep = (
                [work.of(kind, name) for kind in ("stg", "cover") for name in project.transfers] if self.failed else []
            )
            with context.naming_blockers():
                work.clear(session, {*self.targets, *self.states}, keep=set(keep))

    def _prepare(self) -> Plan:
        self.definitions.run_ready((), "setup")
        self.definitions.install_procedures("setup", last_chance=False)
        self._resolve_hooks(self.definitions.awaited_routines)
        return self._plan()

    def _resolve_hooks(self, later: set[str] | tuple[()]) -> None:
        context = self.context
        resolve_hooks(context, later)
        context.journal.run.hook_hashes = json.dumps(
            {point: code for point in POINTS if (code := hook_code(context, point))}
        )
        context.journal.emit(context.journal.run)

    def _plan(self) -> Plan:
        context = self.context
        relations = {name: context.work.published(self.targets[name]) for name in self.states if name in self.targets}
        stamps = context.session.stamps(set(relations.values()))
        writes = context.session.outside_writes(set(relations.values()))
        return make_plan(
            context.project,
            replace(context.options, initial=context.journal.run.load_type == "INITIAL"),
            self.states,
            hook_code=hook_code(context, "before_reporting"),
            stamps={name: lasting(stamps[relation]) for name, relation in relations.items()},
            outside_writes={name: writes[relation] for name, relation in relations.items() if relation in writes},
            user_code=user_code(context),
        )

    def _request(self, plan: Plan) -> None:
        context, work = self.context, self.context.work
        own = [work.of(kind, name) for kind in ("stg", "cover") for name in plan.transfers]
        found = work.look(context.session, [*(work.published(table.target) for table in plan.transfers.values()), *own])
        tables = {
            t.target: found[work.published(t.target)]
            for t in plan.transfers.values()
            if work.published(t.target) in found
        }
        self.requests = requests_for(context, plan, tables, context.rekeyed)

    def _resumed(self, plan: Plan) -> dict[str, Staged] | None:
        context = self.context
        if not self.failed:
            return None
        staged = resume.staged_by(context, plan, self.failed)
        context.work.clear(
            context.session, [name for name in self.targets if isinstance(staged, str) or name not in plan.transfers]
        )
        if isinstance(staged, str):
            context.journal.record("stage", "resume", "SKIPPED", f"staging again: {staged}")
            return None
        context.journal.record("stage", "resume", "SUCCEEDED", f"using what run {self.failed.run_id} staged")
        for hook in context.project.hooks["before_stage"]:
            context.journal.record("stage", hook.name, "SKIPPED", f"run {self.failed.run_id} called it", "before_stage")
        self._request(plan)
        resume.keep(context, plan, staged)
        return staged

    def _stage(self, plan: Plan) -> dict[str, Staged]:
        self._request(plan)
        staged = Staging(self.context, plan, self.requests).run()
        if not self.context.options.rehearsal:
            resume.keep(self.context, plan, staged)
        return staged

    def _repeat_post_etl(self, failed: RunRecord) -> None:
        context, session = self.context, self.context.session
        assert failed.published_at is not None
        self.moment, done = failed.published_at, log.publication(context.ledger, session, failed.run_id)[1]
        context.journal.record("setup", "resume", "SUCCEEDED", f"repeating only the post-ETL of run {failed.run_id}")
        context.ledger.insert(session, "etl_publication", [(context.run_id, self.moment, done)])
        context.journal.run.published_at = self.moment
        plan = self._prepare()
        plan = replace(plan, tables={n: t for n, t in plan.tables.items() if t.phase == "post_etl" and not done})
        plan = replace(
            plan, steps=tuple(s for s in plan.steps if s.phase == "post_etl" and (s.kind != "table" or not done))
        )
        publisher = Publisher(build_structure(context, plan, {}, self.definitions), self.user)
        if not done:
            with context.transaction(guarded=True, end=self._commit_post_etl):
                publisher.open()
                self._post_etl(publisher)
        self._after_commit(publisher)

    # The commits

    def _next_moment(self) -> datetime:
        """Strictly increasing, even if the server's clock is set back."""
        now = self.context.session.now()
        return max(now, self.last_published + timedelta(microseconds=1)) if self.last_published else now

    def _undo(self) -> None:
        self.context.session.rollback()
        self.context.journal.rolled_back(self.context.first_step_of_transaction, keep="stage")

    def _commit(self) -> None:
        context = self.context
        context.ledger.insert(context.session, "etl_publication", [(context.run_id, self.moment, None)])
        self._commit_and_confirm(0)
        context.journal.run.published_at = self.moment
        context.journal.emit(context.journal.run)

    def _commit_post_etl(self) -> None:
        context = self.context
        moment = context.backend.dialect.literal(context.journal.now())
        context.session.execute(
            f"UPDATE {context.ledger.table('etl_publication')} SET post_etl_at = {moment}"
            f" WHERE run_id = {context.run_id}"
        )
        self._commit_and_confirm(1)

    def _commit_and_confirm(self, which: int) -> None:
        """After a lost reply to COMMIT, connect again and look."""
        context = self.context
        self.flush()
        with context.control.shielded():
            try:
                with context.naming_blockers():
                    context.session.commit()
            except TransientError:
                if not reconnect(
                    context, lambda: log.publication(context.ledger, context.session, context.run_id)[which]
                ):
                    raise
