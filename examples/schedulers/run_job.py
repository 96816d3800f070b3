"""One job's life, as a scheduler drives it: advise, hold, commit, watch, release.

weft serve --topology examples/leaf-spine.yaml &
weft status --wait
python examples/schedulers/run_job.py job-42 "gpu[05-14]" 4 sleep 3
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from intents import ApiError, Booking, Client, Event, State, WeftError, parse_sentence

# Nothing defines `workers` yet. If this scheduler dies, the hold or the lease frees the network.
REQUEST = "ring 100Gbps on workers for 2h, held for 30s, leased for 30s"
RENEW_EVERY_S = 10
LOST = (State.PREEMPTED, State.FAILED, State.EXPIRED, State.CANCELLED)


def run_job(weft: Client, name: str, free_hosts: str, host_count: int, command: list[str]) -> int:
    intent = replace(parse_sentence(REQUEST), name=name)

    # 1. Advise. It books nothing, so another job may still take the room.
    hosts = weft.advice.place(intent, free_hosts, host_count)[0].hosts
    print(f"advised: {hosts}", flush=True)

    # 2. Hold. A refusal is an answer, with an offer.
    decision = weft.create(replace(intent, groups={"workers": hosts}))
    if decision.booking is None:
        print(f"refused: {decision.message}; at most {decision.max_bandwidth_bps} bit/s now")
        return 3
    booking = decision.booking
    print(f"held: {booking.name}", flush=True)

    try:
        # 3. Commit, once the scheduler has claimed the hosts for itself too.
        events = weft.watch(booking.id)
        weft.leases.commit(booking.id)
        weft.wait(booking.id)
        print("active", flush=True)

        # 4. Watch, and renew, while the job runs.
        with subprocess.Popen(command, env=os.environ | {"JOB_HOSTS": hosts}) as job:
            threading.Thread(target=stop_if_lost, args=(events, job), daemon=True).start()
            return wait_renewing(weft, booking, job)
    finally:
        # 5. Release. Doing so twice is harmless.
        print(f"released: {weft.cancel(booking.id).state}")


def wait_renewing(weft: Client, booking: Booking, job: subprocess.Popen[bytes]) -> int:
    while True:
        # A controller that restarts gives every lease a fresh term.
        with suppress(ApiError):
            weft.leases.renew(booking.id)
        with suppress(subprocess.TimeoutExpired):
            return job.wait(RENEW_EVERY_S)


def stop_if_lost(events: Iterator[Event], job: subprocess.Popen[bytes]) -> None:
    with suppress(ApiError):
        lost = next(event for event in events if event.state in LOST)
        if job.returncode is None:
            print(f"lost: {lost.state}", flush=True)
            job.terminate()


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(f"usage: {sys.argv[0]} NAME FREE_HOSTS HOST_COUNT COMMAND...")
    try:
        with Client() as client:
            sys.exit(run_job(client, sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:]))
    except WeftError as error:
        sys.exit(str(error))
