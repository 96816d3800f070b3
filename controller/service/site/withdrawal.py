"""With its routes withdrawn, a controller plans as in shadow, and peers only to see that they are gone."""

from __future__ import annotations

from controller.model.fabric import Fabric
from controller.service.state.transaction import Transaction
from controller.store import Store
from controller.store.data_dictionary import DocumentKind
from intents.client.errors import FailedPrecondition
from intents.model import Steering

_KIND, _KEY = DocumentKind.SHADOW, "withdrawn"


def is_withdrawn(store: Store, stored: Fabric) -> bool:
    return stored.steering is Steering.DESTINATION and _KEY in store.documents(_KIND)


def has_withdrawal(tx: Transaction) -> bool:
    return _KEY in tx.documents(_KIND)


def set_withdrawn(stored: Fabric, withdrawn: bool, tx: Transaction) -> None:
    if stored.steering is not Steering.DESTINATION:
        cause = "this fabric has no routing of its own to fall back on, so there is nothing to withdraw"
        raise FailedPrecondition("NOT_STEERED", cause)
    if withdrawn != has_withdrawal(tx):
        tx.put_document(_KIND, _KEY, {"since_us": tx.now_us} if withdrawn else None)
        # Storing a fabric is what makes a new Controller take this one's place.
        tx.changes.fabric = stored
