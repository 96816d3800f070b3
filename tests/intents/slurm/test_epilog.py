import time

import pytest

from intents.slurm.epilog import run_epilog
from intents.slurm.records import HookOutcome, Record, Records
from intents.syntax.units import format_time


def pause_s(slurm, site, **fields):
    Records(site).write(Record("1", "1", "max", outcome=HookOutcome.REQUEUED, **fields))
    run_epilog(site, "1")
    (update,) = slurm.updates
    return int(update.removeprefix("JobId=1 StartTime=now+"))


@pytest.mark.parametrize(
    ("settings", "expected_s"),
    [
        ({}, 122),
        ({"AuthInfo": "socket=/run/munge,cred_expire=30"}, 32),
        ({"AuthInfo": "cred_expire=30", "SchedulerParameters": "bf_continue,requeue_delay=600"}, 602),
        ({"SchedulerParameters": "requeue_delay=0"}, 7),
    ],
)
def test_a_requeued_job_pauses_even_if_slurm_would_expedite_it(slurm, site, settings, expected_s):
    slurm.settings |= settings
    assert pause_s(slurm, site) == expected_s


@pytest.mark.parametrize(("offer_s", "expected_s"), [(-10, 122), (10, 122), (3600, 3600)])
def test_an_offer_only_lengthens_the_pause(slurm, site, offer_s, expected_s):
    offer = format_time(int(time.time() + offer_s) * 10**6)
    assert pause_s(slurm, site, earliest_start=offer) == pytest.approx(expected_s, rel=0.01)


def test_it_pauses_if_slurm_does_not_give_its_settings(slurm, site):
    slurm.broken.add("config")
    assert pause_s(slurm, site) == 7


def test_a_booking_that_a_timed_out_prolog_left_is_released_too(slurm, live_site, weft):
    weft.book(name="slurm:lab:1:0")
    assert pause_s(slurm, live_site, intent="slurm:lab:1:0") == 122
    assert weft.client.get("slurm:lab:1:0").state == "CANCELLED"
