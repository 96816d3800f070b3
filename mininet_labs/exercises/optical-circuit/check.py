import time

from mininet_labs.trial import Traffic, Trial

NEEDED_BPS = 1.6e12
TO_B = {"A to B": [Traffic("gpu1", "gpu3"), Traffic("gpu2", "gpu4")]}
TO_C = {"A to C": [Traffic("gpu1", "gpu5"), Traffic("gpu2", "gpu6")]}


def check(trial: Trial) -> None:
    def book() -> None:
        time.sleep(2)
        asked = time.monotonic()
        circuits = [
            each for decision in trial.book(trial.work / "intents.yaml") for each in decision.circuits
        ]
        joined = ", ".join(f"{circuit.a} to {circuit.b}" for circuit in circuits) or "none"
        trial.note(f"It became active after {time.monotonic() - asked:.1f} s. Circuits: {joined}.")

    trial.step("The job starts over the spine. Two seconds later, book intents.yaml.")
    changing = trial.measure(TO_B, seconds=2, warm_up=4, meanwhile=book)

    trial.step("Measure what it gets now.")
    to_b = trial.measure(TO_B)
    trial.expect_rate("A to B", to_b["A to B"].bps, at_least=0.95 * NEEDED_BPS)

    trial.step("Cancel it, and ask for the same between A and C. The mirrors turn, and no cable moves.")
    trial.cancel_all()
    trial.book("1.6 Tbps between group A and C for 2h named next-job")
    to_c = trial.measure(TO_C)
    trial.expect_rate("A to C", to_c["A to C"].bps, at_least=0.95 * NEEDED_BPS)
    trial.plot_rates("Over the spine, then over circuits", changing, to_b, to_c)
