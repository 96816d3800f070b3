import gc
import time
import tracemalloc
from contextlib import suppress

import pytest

from controller.api.limits import ReplyRate, RequestRate
from controller.api.server import MAX_REQUEST_BYTES
from controller.service.access.callers import Caller, Role
from intents import parse_time_us
from intents.client import Client
from intents.client.errors import ResourceExhausted
from intents.errors import InputError
from intents.proto.weft.v1 import intent_pb2
from intents.proto.weft.v1.intent_service_pb2 import CreateIntentRequest, WatchIntentsRequest
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from intents.wire.messages import to_message
from tests.support.access import client_as, fetch
from tests.support.controller import eventually, intent


def test_a_bucket_allows_its_burst_and_then_its_rate():
    now = [100.0]
    rate, caller = RequestRate(10, lambda: now[0]), Caller("ana", "vision", Role.TENANT)

    def allowed():
        count = 0
        with suppress(ResourceExhausted):
            while count < 1000:
                rate.spend(caller)
                count += 1
        return count

    assert allowed() == 50
    now[0] += 1
    assert allowed() == 10
    now[0] += 3600
    assert allowed() == 50


def test_one_tokens_calls_and_streams_leave_room_for_the_others(serve):
    served = serve(configuration="request_rate: 2\nmax_watchers: 8\nhorizon: 30d").start()
    with served.client() as admin:
        secrets = [admin.access.create_token(name, "viewer")[1] for name in ("greedy", "other")]
        with (
            Client(served.address, token=secrets[0]) as greedy,
            pytest.raises(ResourceExhausted, match="2 calls a second"),
        ):
            for _ in range(1000):
                greedy.fabric.status()
        url = eventually(served.home.read_dashboard)
        assert 429 in {fetch(f"{url}data/summary", secrets[0])[0] for _ in range(20)}
        assert admin.create(intent("1 Gbps between A and B for 31d")).reason == "BEYOND_HORIZON"

        def watch(client):
            stream = client.connection.stub(IntentServiceStub).WatchIntents(WatchIntentsRequest())
            with suppress(ResourceExhausted):
                return next(stream) and stream

        with Client(served.address, token=secrets[1]) as other:
            theirs, ours = [watch(other) for _ in range(3)], [watch(admin) for _ in range(7)]
            assert [bool(each) for each in theirs + ours] == [True, True, False] + [True] * 6 + [False]
            theirs[0].close()
            eventually(lambda: watch(admin), "the closed stream's place")


def test_the_horizon_is_far_but_catches_a_mistyped_year(weft):
    assert weft.book(start_us=parse_time_us("2099-01-01T00:00:00Z"), name="far")
    refused = weft.client.create(intent(start_us=parse_time_us("2301-03-01T10:00:00Z")))
    assert (refused.reason, refused.earliest_start_us) == ("BEYOND_HORIZON", None)
    assert weft.client.amend("far", end_us=parse_time_us("2150-01-01T00:00:00Z")).reason == "BEYOND_HORIZON"
    assert weft.client.amend("far", until_cancelled=True).admitted


def test_what_is_too_large_or_garbled_is_refused_and_service_goes_on(weft):
    with pytest.raises(ResourceExhausted, match=str(MAX_REQUEST_BYTES)) as refused:
        weft.client.healing.apply_topology("#" * MAX_REQUEST_BYTES)
    assert refused.value.reason == "MESSAGE_TOO_LARGE"

    create = weft.client.connection.stub(IntentServiceStub).CreateIntent
    for group in ("gpu[1-999999999999]", "r[1-9999]g[1-9999]", "gpu[1-1000000]"):
        huge = to_message(intent_pb2.Intent, intent())
        huge.demands[0].hose.a = group
        began_s = time.process_time()
        with pytest.raises(InputError, match=r"1,048,576|gpu1"):
            create(CreateIntentRequest(intent=huge))
        assert time.process_time() - began_s < 5

    garbled = weft.client.connection.unary_unary(
        "/weft.v1.IntentService/CreateIntent", request_serializer=lambda _: b"\xff\xff"
    )
    with pytest.raises(InputError, match="not a valid CreateIntentRequest"):
        garbled(CreateIntentRequest())
    assert weft.book()


def test_large_requests_use_up_the_rate_and_none_is_kept_after_its_refusal(weft):
    huge = CreateIntentRequest(intent=to_message(intent_pb2.Intent, intent(groups={"x" * 31_000_000: "A"})))
    gc.disable()
    tracemalloc.start()
    try:
        with client_as(weft, "tenant", "greedy") as greedy:
            create = greedy.connection.stub(IntentServiceStub).CreateIntent
            with pytest.raises(InputError):
                create(huge)
            with pytest.raises(ResourceExhausted, match="calls a second"):
                for _ in range(5):
                    with suppress(InputError):
                        create(huge)
        weft.book()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
        gc.enable()
    kept = snapshot.filter_traces([tracemalloc.Filter(True, "*/controller/*")]).traces
    assert sum(each.size for each in kept) < 31_000_000


def test_large_answers_slow_only_the_token_that_asked_for_them():
    now, greedy = [0.0], Caller("greedy", Role.VIEWER, "")
    rate = ReplyRate(lambda: now[0])
    rate.spend(greedy, 8 * 10**6)
    assert rate.pause_s(greedy) == 0
    rate.spend(greedy, 24 * 10**6)
    assert (rate.pause_s(greedy), rate.pause_s(Caller("other", Role.VIEWER, ""))) == (3, 0)
    now[0] += 3
    assert rate.pause_s(greedy) == 0
