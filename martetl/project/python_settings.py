"""The settings for Python tasks and notifiers."""

from typing import Annotated, Any, Literal

from martetl.project.settings import Fallible, Names, Section, doc

Phase = Literal["stage", "reporting", "signal_helper", "post_etl"]


class TaskSettings(Fallible, frozen=True, kw_only=True):
    """`[tasks.NAME]`: Python code that runs inside the run's transaction."""

    python: Annotated[str, doc("`module:Class`, a subclass of `martetl.Task`.")]
    phase: Annotated[Phase | None, doc("Where it runs. Leave it out for a task that `[hooks]` names.")] = None
    after: Annotated[Names, doc("Steps of its phase that must run first. Default: all tables and scripts.")] = ()
    params: Annotated[dict[str, Any], doc("Start-up parameters.")] = {}
    enabled: Annotated[bool, doc("`false` leaves the task out.")] = True


class Notifier(Section, frozen=True, kw_only=True):
    """`[notifiers.NAME]`: who is told how a run ended."""

    on: Annotated[Literal["failure", "success", "both"], doc("Which runs to tell of.")] = "failure"
