from intents.model import State
from mininet_labs.trial import Traffic, Trial

RATE, RATE_BPS = "800Gbps", 800e9
# A job's tenant, queue and hosts, in order of arrival.
JOBS = {
    "sweep": ("research", "batch", "gpu1", "gpu4"),
    "paper": ("research", "normal", "gpu2", "gpu5"),
    "serving": ("production", "urgent", "gpu3", "gpu6"),
}
# The sweep is greedy, and goes on sending after it has lost its booking.
TRAFFIC = {name: [Traffic(a, b, flows=8 if name == "sweep" else 1)] for name, (_, _, a, b) in JOBS.items()}


def check(trial: Trial) -> None:
    def arrive(name: str) -> None:
        tenant, queue, a, b = JOBS[name]
        trial.script("scheduler.py", tenant, queue, name, a, b, RATE)

    def state(name: str) -> State | None:
        bookings = trial.weft.bookings(tenant=JOBS[name][0])
        return next((booking.state for booking in bookings if booking.name == name), None)

    trial.step(
        "The research tenant starts two jobs, which leave 400 Gbps of the uplink. Production has no booking."
    )
    arrive("sweep")
    arrive("paper")
    before = trial.measure(TRAFFIC, seconds=3)

    trial.step("Production's urgent job asks scheduler.py for 800 Gbps.")
    arrive("serving")
    for name, expected in {"serving": State.ACTIVE, "paper": State.ACTIVE, "sweep": State.PREEMPTED}.items():
        trial.expect(state(name) == expected, f"{name} is {state(name) or 'not booked'}; expected {expected}")

    trial.step("All three send again.")
    after = trial.measure(TRAFFIC)
    for name in ("serving", "paper"):
        trial.expect_rate(name, after[name].bps, at_least=0.95 * RATE_BPS)
    trial.plot_rates("Before and after the preemption", before, after)
