import time

from mininet_labs.trial import Traffic, Trial

RATE_BPS = 200e9
SPINES = ["spine1", "spine2", "spine3"]
JOB = {"job": [Traffic("gpu1", "gpu2", udp_bps=RATE_BPS)]}
# The controller's own probes are a small part of this.
IDLE_BPS = 0.05 * RATE_BPS


def rates_through_spines(trial: Trial) -> dict[str, float]:
    files = [
        f"/sys/class/net/{trial.lab.find_port(f'{spine}:leaf2')[1]}/statistics/tx_bytes" for spine in SPINES
    ]

    def sent() -> list[int]:
        return [int(count) for count in trial.run("leaf1", "cat", *files).split()]

    before, start = sent(), time.monotonic()
    time.sleep(1)
    after, elapsed_s = sent(), time.monotonic() - start
    return {
        spine: 8 * (new - old) * trial.scale / elapsed_s
        for spine, old, new in zip(SPINES, before, after, strict=True)
    }


def busiest_spine(trial: Trial) -> str:
    rates = rates_through_spines(trial)
    return max(rates, key=rates.__getitem__)


def check(trial: Trial) -> None:
    def cut() -> None:
        spine = busiest_spine(trial)
        trial.lab.set_link(spine, "leaf2", up=False)
        trial.note(f"The link from {spine} to leaf2 is cut.")

    def maintain() -> None:
        spine = busiest_spine(trial)
        trial.note(trial.script("maintenance.sh", spine))
        through = rates_through_spines(trial)[spine]
        trial.expect(
            through < IDLE_BPS, f"{spine} carries {through / RATE_BPS:.0%} of the job as it is switched off"
        )
        for leaf in ("leaf1", "leaf2"):
            trial.lab.set_link(spine, leaf, up=False)

    trial.step("Book intents.yaml.")
    trial.book(trial.work / "intents.yaml")

    trial.step(
        "Pause the controller, to leave the switches on their own, and cut the job's path after the spine."
    )
    trial.lab.set_paused(True)
    failure = trial.measure(JOB, seconds=3, warm_up=3, meanwhile=cut)
    trial.expect_rate("after the cut, the job", failure["job"].bps, at_least=0.95 * RATE_BPS)

    trial.step("Mend the link, and resume the controller.")
    for spine in SPINES:
        trial.lab.set_link(spine, "leaf2", up=True)
    trial.lab.set_paused(False)
    trial.wait_for(lambda: not trial.weft.healing.health().faults, "the link to be trusted again")
    trial.settle()

    trial.step("Run maintenance.sh for the spine that the job uses, and then switch that spine off.")
    maintenance = trial.measure(JOB, seconds=9, warm_up=1, meanwhile=maintain)
    trial.expect_rate("through the maintenance, the job", maintenance["job"].bps, at_least=0.97 * RATE_BPS)
    trial.plot_rates("A cut at 1 s, and maintenance from 7 s", failure, maintenance)
