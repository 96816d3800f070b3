import json
import sys
from contextlib import ExitStack
from statistics import fmean

from intents.documents import read_document
from intents.telemetry import EcnSetting
from mininet_labs.trial import Trial

LINK_BPS = 400e9
SENDERS = ["gpu1", "gpu2", "gpu3", "gpu4"]
SECONDS, WARM_UP_S = 8, 2
MOST_DELAY_MS, MOST_LOSS, LEAST_USE = 20, 0.001, 0.93


def incast(trial: Trial, setting: EcnSetting, seconds: int) -> list[dict[str, float]]:
    trial.weft.telemetry.update_settings(reset_ecn=True, ecn=[setting])
    trial.settle()
    roce = sys.executable, trial.folder / "roce.py"
    with trial.timed(), ExitStack() as stack:
        receiver = stack.enter_context(trial.start("gpu5", *roce, "receive", seconds))
        assert receiver.stdout
        receiver.stdout.readline()
        for host in SENDERS:
            stack.enter_context(
                trial.start(host, *roce, "send", "gpu5", seconds + 1, LINK_BPS / trial.scale / 1e6)
            )
        periods = [json.loads(line) for line in receiver.stdout]
    trial.require(periods, "packets reach gpu5")
    return periods


def summarise(trial: Trial, periods: list[dict[str, float]]) -> tuple[float, float, float]:
    steady = [period for period in periods if period["second"] > WARM_UP_S]
    packets, lost = (sum(period[kind] for period in steady) for kind in ("packets", "lost"))
    use = fmean(period["bps"] for period in steady) * trial.scale / LINK_BPS
    return use, lost / max(packets + lost, 1), fmean(period["delay_ms"] for period in steady)


def check(trial: Trial) -> None:
    fields = read_document(trial.work / "ecn.yaml").fields(("kmin_packets", "kmax_packets", "pmax_percent"))
    kmin = fields["kmin_packets"].integer(0)
    kmax, pmax = fields["kmax_packets"].integer(kmin), fields["pmax_percent"].integer(0, 100)
    curve = EcnSetting(kmin_packets=kmin, kmax_packets=kmax, pmax_percent=pmax)

    trial.step("Four senders start at full speed toward gpu5, and nothing is marked.")
    unmarked = incast(trial, EcnSetting(off=True), 3)
    trial.note(
        "The link is {:.0%} used, {:.0%} is lost, and a packet takes {:.0f} ms.".format(
            *summarise(trial, unmarked)
        )
    )

    trial.step("Set the curve in ecn.yaml, and start them again.")
    marked = incast(trial, curve, SECONDS)
    use, loss, delay_ms = summarise(trial, marked)
    trial.expect(
        use >= LEAST_USE, f"the link is {use:.1%} used; expected at least {LEAST_USE:.0%}", timed=True
    )
    trial.expect(loss <= MOST_LOSS, f"{loss:.2%} is lost; expected at most {MOST_LOSS:.1%}", timed=True)
    trial.expect(
        delay_ms <= MOST_DELAY_MS,
        f"a packet takes {delay_ms:.1f} ms; expected at most {MOST_DELAY_MS}",
        timed=True,
    )
    runs = {"no marking": unmarked, "your curve": marked}
    delays = {name: [(period["second"], period["delay_ms"]) for period in run] for name, run in runs.items()}
    trial.plot("Delay through the switch", "seconds", "ms", delays)
