"""Who takes the lease, where more than one could."""

import asyncio
from contextlib import closing

from controller.service.leadership import election
from controller.service.leadership.election import Leadership
from controller.service.leadership.standby import Standby
from controller.store import Store, StoreError


def test_after_an_outage_of_the_database_the_old_leader_gives_way_to_a_ready_standby(tmp_path, monkeypatch):
    monkeypatch.setattr(election, "_HOLD_BACK_S", 600)

    def fail(*_):
        raise StoreError("the database is down")

    async def lead(leadership, is_loading):
        async with leadership.term(lambda: None, is_loading):
            return leadership

    async def outage(store):
        old, ready, standby = (
            Leadership(store, "old", 600),
            Leadership(store, "ready", 600),
            Standby(store, fail),
        )
        with monkeypatch.context() as down:
            down.setattr(store.lease, "release", fail)
            down.setattr(store, "why_not_followable", fail)
            await lead(old, lambda: False)
            standby.start()
            while "down" not in standby.problem:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            await standby.close()
        assert store.lease.read().holder == "old"
        rivals = [lead(old, lambda: standby.is_loading), lead(ready, lambda: False)]
        assert await next(asyncio.as_completed(rivals, timeout=60)) is ready

    with closing(Store(tmp_path / "weft.db")) as store:
        store.shared = True
        asyncio.run(outage(store))
