"""Stores each tenant's quota, and tells the admission policy how much of it is in use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from controller.model.records import Changes
from controller.planning.admission.quota import Allowance, QuotaUse, counted_bps
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import DocumentKind
from intents.access import ANY_TENANT, Quota
from intents.client.errors import NotFound
from intents.errors import InputError, did_you_mean
from intents.model import Intent


class Quotas:
    def __init__(self, writer: Writer) -> None:
        stored = writer.store.documents(DocumentKind.QUOTA)
        self._quotas = {tenant: Quota(**body) for tenant, body in stored.items()}
        # By number: what was last measured under it, and its rate.
        self._rates: dict[int, tuple[Intent, int]] = {}
        writer.committed.listen(self._follow)

    def listed(self, tenant: str | None) -> list[Quota]:
        if tenant is None:
            return [quota for _, quota in sorted(self._quotas.items())]
        quota = self._quotas.get(tenant) or self._quotas.get(ANY_TENANT)
        return [quota] if quota else []

    def allowance(self, tx: Transaction, tenant: str) -> Allowance | None:
        quotas = self._after(tx.changes)
        quota = quotas.get(tenant) or quotas.get(ANY_TENANT)
        return Allowance(tenant, quota, lambda: self._uses(tx, tenant)) if quota else None

    def _uses(self, tx: Transaction, tenant: str) -> Iterator[QuotaUse]:
        for record in (each for each in tx.live_intents() if each.tenant == tenant):
            known = self._rates.get(record.number)
            if known is None or known[0] is not record.intent:
                known = self._rates[record.number] = record.intent, counted_bps(tx.fabric, record.intent)
            yield QuotaUse(record.number, record.window, known[1])

    def _follow(self, changes: Changes) -> None:
        self._quotas = self._after(changes)
        for number, record in changes.intents.items():
            if not record.live:
                self._rates.pop(number, None)

    def _after(self, changes: Changes) -> dict[str, Quota]:
        changed = {
            tenant: Quota(**body) if body else None
            for (kind, tenant), body in changes.documents.items()
            if kind == DocumentKind.QUOTA
        }
        return (
            {key: each for key, each in (self._quotas | changed).items() if each} if changed else self._quotas
        )


def put(tx: Transaction, quota: Quota) -> None:
    if not quota.tenant:
        raise InputError(f"name a tenant, or {ANY_TENANT} for each that has no quota", field="tenant")
    if quota.max_bandwidth_bps is not None and quota.max_bandwidth_bps < 0:
        raise InputError("must not be negative", field="max_bandwidth_bps")
    if quota.max_duration_us is not None and quota.max_duration_us <= 0:
        raise InputError("must be longer than zero", field="max_duration")
    tx.put_document(DocumentKind.QUOTA, quota.tenant, asdict(quota))


def delete(tx: Transaction, tenant: str) -> Quota:
    if tenant not in (stored := tx.documents(DocumentKind.QUOTA)):
        raise NotFound("NO_SUCH_QUOTA", f"the tenant {tenant!r} has no quota{did_you_mean(tenant, stored)}")
    tx.put_document(DocumentKind.QUOTA, tenant, None)
    return Quota(**stored[tenant])
