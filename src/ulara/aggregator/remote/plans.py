"""A client's copy of its server's plans."""

import logging
import threading
import time
from collections.abc import Callable

from ulara.aggregator.remote.connection import Connection
from ulara.aggregator.remote.protocol import PLANS
from ulara.engine.planner import Plan, Planner
from ulara.engine.shipping import ANY_OTHER, PlanUpdate
from ulara.engine.stored_plan import StoredPlan
from ulara.fusion.fuser import Fuser
from ulara.learning.statistics import Statistics
from ulara.preferences.ordering import NO_SHARDS
from ulara.schemas.codec import encode
from ulara.schemas.errors import SettingsError
from ulara.schemas.settings import Settings, checked
from ulara.stores.following import Follower

_POLL_SECONDS, _POLL_TIMEOUT = 0.2, 5.0
_OWN_CHOICES = {"top", "explain"}

log = logging.getLogger(__name__)


class ShippedPlanner(Planner):
    """Gives the server's plans. Until they first come, it has our own method and equal weights."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, lambda _: [Statistics()])
        self._shipped: dict[str, StoredPlan] = {}
        self._warned: set[str] = set()

    def take(self, update: PlanUpdate) -> None:
        """Bring an update into force."""
        if update.reading is not None:
            self._shipped, self.preferences = {}, {}
        self._shipped |= update.plans
        for stream, changed in update.shards.items():
            held = enumerate(self.preferences.get(stream, NO_SHARDS))
            self.set_preferences(stream, tuple(changed.get(at, shard) for at, shard in held))
        for stream in list(self._plans) if ANY_OTHER in update.plans else update.plans:
            self.stale(stream)

    def _plan_from(self, stream: str, statistics: Statistics, method: str | None = None) -> Plan:
        """Build the server's plan, with any `top` or `explain` that this process was given."""
        if (shipped := self._shipped.get(stream) or self._shipped.get(ANY_OTHER)) is None:
            return super()._plan_from(stream, statistics, method)
        own, theirs = self.settings_of(stream), shipped.fuser.method
        if "method" in own.model_fields_set and self.method(stream).name != theirs:
            self._warn(f"the server's method, {theirs}, is used in place of {own.method}")
        try:
            plan = shipped.built(self._settings, self.preferences.get(stream, NO_SHARDS))
        except SettingsError as error:
            # The server's weights still apply, and with them its mutes.
            self._warn(f"this process lacks a method of the server's, and uses its own: {error}")
            fuser = Fuser(self.method(stream), shipped.fuser.weights, self._settings.max_rankers)
            plan = Plan(fuser, shipped.version, shipped.top, shipped.explain)
        return plan._replace(**own.model_dump(include=_OWN_CHOICES & own.model_fields_set))

    def _with_pages(self, stream: str, plan: Plan) -> Plan:
        """Attach the memory of first pages. The server's `Plan.basis` says which still apply."""
        return plan._replace(first_pages=self._first_pages) if plan.basis else plan

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)


class PlanFollower(Follower):
    """Polls the server for plans that have changed.

    Args:
        read_as: Called with the server's settings for reading lists, whenever they are sent.
    """

    def __init__(
        self,
        connection: Connection,
        planner: ShippedPlanner,
        lock: threading.Lock,
        read_as: Callable[[Settings], None],
    ) -> None:
        super().__init__(_POLL_SECONDS)
        self.connection, self.turn = connection, threading.Lock()
        self._planner, self._lock, self._read_as = planner, lock, read_as
        self._cursor = ""

    def refresh(self) -> None:
        """Fetch what has changed. Refreshes take turns, so an old answer never undoes a new one."""
        with self.turn:
            started = time.monotonic()
            update = self.connection.ask(PLANS, encode(self._cursor), PlanUpdate, _POLL_TIMEOUT)
            if update.reading is not None:
                self._read_as(checked(Settings, **update.reading))
            with self._lock:
                self._planner.take(update)
                self._cursor, self._confirmed = update.cursor, started - update.age
