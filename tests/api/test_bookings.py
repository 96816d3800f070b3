"""Creating, amending and cancelling, over real gRPC."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from intents import InputError, State, rescale
from intents.answers import Enforcer
from intents.client.errors import Aborted, AlreadyExists, FailedPrecondition, NotFound
from tests.support.controller import START_US, intent

G = 10**9
HOUR_US = 3600 * 10**6


def lower(rate="800 Gbps", name="lower", **fields):
    return intent(f"{rate} between gpu[01-04] and gpu[09-12] for 2h", name, **fields)


def upper(rate="800 Gbps", name="upper", **fields):
    return intent(f"{rate} between gpu[05-08] and gpu[13-16] for 2h", name, **fields)


def names(weft):
    return [booking.name for booking in weft.client.bookings()]


def test_an_admitted_intent_becomes_active_and_is_found_by_name_or_id(weft):
    decision = weft.client.create(intent(name="訓練-1"))
    assert (decision.admitted, decision.enforced_by) == (True, Enforcer.TWIN)
    assert decision.booking.state is State.INSTALLING
    booking = weft.client.wait("訓練-1")
    assert booking == weft.client.get(decision.booking.id)
    assert booking.intent == intent(name="訓練-1")
    assert (booking.start_us, booking.end_us) == (START_US, START_US + 2 * HOUR_US)
    assert booking.held_bps == booking.requested_bps == (1600 * G,)
    assert booking.assurance is decision.assurance is not None


def test_a_refusal_names_what_is_in_the_way_and_both_its_offers_are_admitted(weft):
    weft.book(lower("1.2 Tbps"))
    refusal = weft.client.create(upper())
    assert not refusal.admitted
    assert refusal.blockers == ("lower",)
    assert "spine" in refusal.bottleneck
    assert (refusal.max_bandwidth_bps, refusal.earliest_start_us) == (400 * G, START_US + 2 * HOUR_US)
    assert names(weft) == ["lower"]
    weft.book(rescale(upper(), refusal.max_bandwidth_bps))
    weft.book(upper(name="later", start_us=refusal.earliest_start_us))


def test_an_intent_with_no_name_is_given_one_that_says_nothing_of_other_tenants(weft):
    def made_up(tenant, host):
        return weft.client.create(
            intent(f"1 Gbps between gpu0{host} and gpu09 for 1h", ""), tenant=tenant
        ).name

    weft.book("1 Gbps between gpu01 and gpu09 for 1h", "intent-2")
    assert [made_up("acme", host) for host in (2, 3, 4)] == ["intent-1", "intent-2", "intent-3"]
    assert [made_up("", host) for host in (5, 6)] == ["intent-1", "intent-3"]
    weft.client.cancel("intent-3")
    weft.restart()
    assert made_up("", 7) == "intent-4"


def test_a_name_is_unique_among_a_tenants_live_intents(weft):
    first = weft.book(lower(name="job"))
    with pytest.raises(AlreadyExists) as raised:
        weft.client.create(upper(name="job"))
    assert raised.value.reason == "NAME_TAKEN"
    assert weft.client.create(upper(name="job"), tenant="other").admitted
    weft.client.cancel("job")
    second = weft.book(lower(name="job"))
    assert weft.client.get("job").id == second.id != first.id
    assert weft.client.get(first.id).state is State.CANCELLED


def test_a_batch_is_all_or_nothing(weft):
    before = weft.rules()
    fits, too_much = weft.client.create_batch([lower("1.2 Tbps"), upper()])
    assert (fits.admitted, fits.reason, too_much.blockers) == (False, "BATCH_REFUSED", ("lower",))
    assert (names(weft), weft.rules()) == ([], before)
    assert [each.admitted for each in weft.client.create_batch([lower(), upper()])] == [True, True]


def test_a_partial_batch_books_what_fits(weft):
    decisions = weft.client.create_batch([lower("1.2 Tbps"), upper()], allow_partial=True)
    assert [each.admitted for each in decisions] == [True, False]
    assert names(weft) == ["lower"]


def test_bad_input_in_a_batch_names_its_place_and_books_nothing(weft):
    misspelt = intent("1 Gbps between gpu05 and gpo13 for 1h", "typo")
    with pytest.raises(InputError, match="did you mean 'gpu13'") as raised:
        weft.client.create_batch([lower(), misspelt], allow_partial=True)
    assert raised.value.field.startswith("intents[1].")
    assert names(weft) == []
    weft.book(intent())


def test_validate_only_runs_every_check_and_changes_nothing(weft):
    assert weft.client.create(intent(), validate_only=True, request_id="r").booking is None
    assert not weft.client.create_batch([lower("1.2 Tbps"), upper()], validate_only=True)[1].admitted
    assert names(weft) == []
    booking = weft.client.create(intent(), request_id="r").booking
    assert weft.client.amend("job", bandwidth_bps=G, validate_only=True).admitted
    assert weft.client.get("job").held_bps == booking.held_bps
    with pytest.raises(AlreadyExists):
        weft.client.create(intent(), validate_only=True)


def test_a_repeated_request_id_gets_the_first_answer_even_after_a_restart(weft):
    admitted = weft.client.create(lower("1.2 Tbps"), request_id="a")
    refused = weft.client.create(upper(), request_id="b")
    cancelled = weft.client.cancel("lower", request_id="c")
    weft.restart()
    assert weft.client.create(lower("1.2 Tbps"), request_id="a", tenant="default") == admitted
    assert weft.client.create(upper(), request_id="b") == refused
    weft.book(lower())
    assert weft.client.cancel("lower", request_id="c") == cancelled
    assert [booking.state for booking in weft.client.bookings()] == [State.CANCELLED, State.ACTIVE]


def test_a_request_id_belongs_to_one_request_of_one_tenant(weft):
    weft.client.create(lower(), request_id="a")
    with pytest.raises(AlreadyExists) as raised:
        weft.client.create(upper(), request_id="a")
    assert raised.value.reason == "REQUEST_ID_REUSED"
    assert weft.client.create(upper(), request_id="a", tenant="other").admitted


def test_racing_repeats_book_once(weft):
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(lambda _: weft.client.create(lower(name=""), request_id="a"), range(16)))
    assert len({decision.booking.id for decision in decisions}) == len(names(weft)) == 1


def test_racing_clients_get_no_more_than_the_fabric_has(weft):
    def ask(k):
        return weft.client.create(intent(f"400 Gbps between gpu0{k} and gpu{k + 8:02} for 1h", f"job{k}"))

    with ThreadPoolExecutor(8) as pool:
        assert sum(decision.admitted for decision in pool.map(ask, range(1, 9))) == 4


def test_an_amendment_changes_the_rate_the_end_or_the_members(weft):
    booking = weft.book(lower())
    assert weft.client.amend("lower", bandwidth_bps=1600 * G).booking.held_bps == (1600 * G,)
    assert weft.client.amend("lower", duration_us=3 * HOUR_US).booking.end_us == START_US + 3 * HOUR_US
    assert weft.client.amend("lower", end_us=START_US + HOUR_US).booking.end_us == START_US + HOUR_US
    assert weft.client.amend("lower", until_cancelled=True).booking.end_us is None
    assert weft.client.amend("lower", members=["A", "B"]).admitted
    after = weft.client.wait("lower")
    assert (after.id, after.start_us, after.grant_version) == (
        booking.id,
        START_US,
        booking.grant_version + 5,
    )
    assert after.intent.demands == intent().demands


def test_a_refused_amendment_leaves_the_old_grant(weft):
    booking = weft.book(lower())
    weft.book(upper("400 Gbps"))
    rules = weft.rules()
    refusal = weft.client.amend("lower", bandwidth_bps=1600 * G)
    assert (refusal.admitted, refusal.max_bandwidth_bps, refusal.blockers) == (False, 1200 * G, ("upper",))
    assert (weft.client.get("lower"), weft.rules()) == (booking, rules)
    assert weft.client.amend("upper", bandwidth_bps=1600 * G).max_bandwidth_bps == 800 * G


def test_a_running_intent_is_amended_against_the_future_only(weft):
    weft.book(upper(duration_us=HOUR_US))
    weft.book(lower())
    weft.clock.advance("90 min")
    assert weft.client.amend("lower", bandwidth_bps=1600 * G).booking.start_us == START_US


def test_a_bad_amendment_says_why_and_changes_nothing(weft):
    booking = weft.book(lower())
    for change, complaint in [
        ({}, "nothing to amend"),
        ({"bandwidth_bps": 0}, "bandwidth"),
        ({"bandwidth_bps": 2**70}, "out of range"),
        ({"end_us": START_US - 1}, "end: "),
        ({"members": ["A"]}, "2 group"),
        ({"members": ["A", "gpu01"]}, "share a host"),
        ({"groups": {"Z": "gpu01"}}, "no group named 'Z'"),
        ({"bandwidth_bps": G, "demand": 1}, "which demand"),
    ]:
        with pytest.raises(InputError, match=complaint):
            weft.client.amend("lower", **change)
    assert weft.client.get("lower") == booking


def test_a_stale_etag_aborts(weft):
    etag = weft.book(lower()).etag
    fresh = weft.client.amend("lower", bandwidth_bps=G, etag=etag).booking.etag
    with pytest.raises(Aborted):
        weft.client.amend("lower", bandwidth_bps=2 * G, etag=etag)
    with pytest.raises(Aborted):
        weft.client.cancel("lower", etag=etag)
    assert weft.client.cancel("lower", etag=fresh).state is State.CANCELLED


def test_cancelling_frees_the_bandwidth_and_can_be_repeated(weft):
    weft.book()
    cancelled = weft.client.cancel("job")
    weft.clock.advance("1s")
    assert weft.client.cancel("job") == cancelled
    with pytest.raises(FailedPrecondition, match="CANCELLED"):
        weft.client.amend("job", bandwidth_bps=G)
    with pytest.raises(FailedPrecondition, match="CANCELLED"):
        weft.client.wait("job")
    weft.book(name="next")


def test_an_unknown_name_gets_a_suggestion(weft):
    weft.book(name="train-1")
    for call in (weft.client.get, weft.client.cancel, weft.client.fabric.explain):
        with pytest.raises(NotFound, match="did you mean 'train-1'"):
            call("trian-1")


def test_a_window_in_the_past_is_bad_input(weft):
    with pytest.raises(InputError, match="in the past"):
        weft.client.create(intent(start_us=START_US - 3 * HOUR_US))
