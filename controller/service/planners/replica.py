"""A planner process's copy of what is committed."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import nic_at
from controller.model.ranks import nics_by_host
from controller.model.records import Changes, Document
from controller.service.admission import quotas
from controller.service.planners.plans import Plan
from controller.service.state import baseline
from controller.service.state.cache import IntentCache
from controller.service.state.holdings import Holdings, Surroundings
from controller.service.state.transaction import Booked, OnGrant, Transaction
from controller.store.data_dictionary import DocumentKind
from intents.errors import WeftError

T = TypeVar("T")


class Update(NamedTuple):
    """Brings a replica up to one of the writer's editions."""

    changes: Changes
    edition: int
    last_number: int
    surroundings: Surroundings


class Question(NamedTuple, Generic[T]):
    # It is pickled, so it is a module's function, or a `partial` of one.
    work: Callable[[Transaction], T]
    now_us: int
    wants_plan: bool


class Outcome(NamedTuple, Generic[T]):
    result: T
    # None if the work changed nothing, or no plan was wanted.
    plan: Plan | None


class Failure(NamedTuple):
    """An exception in parts, because pickle would call its constructor with the wrong arguments."""

    kind: type[Exception]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: Exception) -> Failure:
        if isinstance(error, WeftError):
            return cls(type(error), error.args, vars(error))
        if isinstance(error, MemoryError):
            return cls(MemoryError, (), {})
        return cls(RuntimeError, ("".join(traceback.format_exception(error)),), {})

    def error(self) -> Exception:
        error = self.kind.__new__(self.kind)
        error.args = self.arguments
        vars(error).update(self.attributes)
        return error


class Replica:
    def __init__(self, fabric: Fabric, on_grant: OnGrant) -> None:
        self.holdings = Holdings(fabric)
        self._on_grant = on_grant
        self._cache = IntentCache()
        self._edition = 0

    def warm(self) -> None:
        """Builds the fabric's indexes, for every planner that is forked from here to share.

        On a large fabric they take longer than a quick plan may, and a slow planner is not used again.
        """
        fabric = self.holdings.planner.fabric
        for owner in (fabric, self.holdings.planner.reservations.graph.tiers):
            for name, member in vars(type(owner)).items():
                if isinstance(member, cached_property):
                    getattr(owner, name)
        nics_by_host(fabric)
        nic_at(fabric, 0)

    def apply(self, update: Update) -> None:
        changes, self._edition = update.changes, update.edition
        self._cache.apply(changes)
        self._cache.last_number = update.last_number
        if (DocumentKind.BASELINE, baseline.KEY) in changes.documents:
            self.holdings.planner.set_baseline(
                baseline.baseline_in(self._cache.documents[DocumentKind.BASELINE])
            )
        self.holdings.surround(update.surroundings)
        for number, record in changes.intents.items():
            if not record.live:
                self.holdings.release(number)
            elif number in changes.grants:
                self.holdings.book(record, changes.grants[number])

    def answer(self, question: Question[T]) -> Outcome[T] | Failure:
        """Leaves the replica as it was, unless the failure is not one of Weft's own errors."""
        tx = Transaction(self.holdings, self._cache, _no_database, self._on_grant, question.now_us)
        try:
            result = question.work(tx)
            outcome = Outcome(result, self._plan_of(tx) if question.wants_plan and tx.steps else None)
        except WeftError as error:
            tx.roll_back()
            return Failure.of(error)
        except Exception as error:
            return Failure.of(error)
        tx.roll_back()
        return outcome

    def _plan_of(self, tx: Transaction) -> Plan:
        tenants = {step.record.tenant for step in tx.steps if isinstance(step, Booked)}
        documents = {
            (DocumentKind(kind), key): (self._cache.documents[kind].get(key), body)
            for (kind, key), body in tx.changes.documents.items()
        }
        return Plan(
            edition=self._edition,
            now_us=tx.now_us,
            last_number=self._cache.last_number,
            surroundings=self.holdings.surroundings,
            quotas={tenant: quotas.quota_of(tx, tenant) for tenant in tenants},
            steps=list(tx.steps),
            documents=documents,
        )


def _no_database(kind: DocumentKind) -> dict[str, Document]:
    raise LookupError(f"planners have no documents of the kind {kind}")
