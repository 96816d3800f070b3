"""Stores each tenant's quota, and tells the admission policy how much of it is in use."""

from __future__ import annotations

from dataclasses import asdict

from controller.planning.admission.quota import Allowance
from controller.service.state.cache import IntentCache
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import DocumentKind
from intents.access import ANY_TENANT, Quota
from intents.client.errors import NotFound
from intents.errors import InputError, did_you_mean


def listed(cache: IntentCache, tenant: str | None) -> list[Quota]:
    stored = cache.documents[DocumentKind.QUOTA]
    if tenant is None:
        return [Quota(**body) for _, body in sorted(stored.items())]
    body = stored.get(tenant) or stored.get(ANY_TENANT)
    return [Quota(**body)] if body else []


def quota_of(tx: Transaction, tenant: str) -> Quota | None:
    body = tx.document(DocumentKind.QUOTA, tenant) or tx.document(DocumentKind.QUOTA, ANY_TENANT)
    return Quota(**body) if body else None


def allowance(tx: Transaction, tenant: str) -> Allowance | None:
    quota = quota_of(tx, tenant)
    return Allowance(tenant, quota, tx.holdings.usage.of(tenant)) if quota else None


def put(tx: Transaction, quota: Quota) -> None:
    if not quota.tenant:
        raise InputError(f"name a tenant, or {ANY_TENANT} for each that has no quota", field="tenant")
    for field in ("max_bandwidth_bps", "max_intents", "max_table_entries"):
        if (getattr(quota, field) or 0) < 0:
            raise InputError("must not be negative", field=field)
    if quota.max_duration_us is not None and quota.max_duration_us <= 0:
        raise InputError("must be longer than zero", field="max_duration")
    tx.put_document(DocumentKind.QUOTA, quota.tenant, asdict(quota))


def delete(tx: Transaction, tenant: str) -> Quota:
    if tenant not in (stored := tx.documents(DocumentKind.QUOTA)):
        raise NotFound("NO_SUCH_QUOTA", f"the tenant {tenant!r} has no quota{did_you_mean(tenant, stored)}")
    tx.put_document(DocumentKind.QUOTA, tenant, None)
    return Quota(**stored[tenant])
