import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

from mininet_labs.trial import Trial

WORKERS = ["gpu1", "gpu2", "gpu3", "gpu4"]
CHUNKS = 400
LOSS = 0.03
LOSSY_LINKS = [("gpu1", "leaf1"), ("gpu3", "leaf1"), ("server", "leaf2")]


def finish(processes: list[subprocess.Popen[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for process in processes:
        assert process.stdin
        process.stdin.close()
    for process in processes:
        assert process.stdout
        counts.update(json.loads(process.stdout.read()))
    return counts


def allreduce(trial: Trial, run: int, *options: str) -> int:
    """Requires that every worker gets every sum right, and returns the bytes that reached the server."""
    script = (sys.executable, trial.folder / "allreduce.py", "--chunks", CHUNKS, "--run", run, *options)
    with trial.timed(), ExitStack() as stack:
        server = stack.enter_context(trial.start("server", *script, "server"))
        workers = [stack.enter_context(trial.start(host, *script, rank)) for rank, host in enumerate(WORKERS)]
        for process in (server, *workers):
            assert process.stdout
            process.stdout.readline()
        counts = finish(workers) + finish([server])
    wanted = CHUNKS * len(WORKERS)
    trial.note(
        f"{counts['received_bytes']:,} bytes reached the server; {counts['resent']} chunks were resent."
    )
    trial.require(
        counts["right"] == wanted,
        f"{counts['right']:,} of {wanted:,} sums are right, and {counts['wrong']:,} wrong",
    )
    return counts["received_bytes"]


def compare(trial: Trial, run: int, least_saved: float) -> tuple[int, int]:
    trial.note("The server adds:")
    plain = allreduce(trial, run, "--plain")
    trial.note("The switch adds:")
    summed = allreduce(trial, run)
    saved = 1 - summed / plain
    trial.expect(
        saved >= least_saved,
        f"the switch saves {saved:.0%} of the bytes; expected {least_saved:.0%}",
        timed=True,
    )
    return plain, summed


def check(trial: Trial) -> None:
    trial.step(f"Four workers sum {CHUNKS} chunks over links that lose nothing.")
    clean = compare(trial, 1, least_saved=0.7)

    trial.step(f"Now the links of gpu1, gpu3 and the server lose {LOSS:.0%} of their packets, each way.")
    for host, leaf in LOSSY_LINKS:
        trial.lab.set_loss(host, leaf, LOSS)
        trial.lab.set_loss(leaf, host, LOSS)
    lossy = compare(trial, 2, least_saved=0.5)

    series = {
        adder: [("no loss", clean[index] / 1000), (f"{LOSS:.0%} loss", lossy[index] / 1000)]
        for index, adder in enumerate(("the server adds", "the switch adds"))
    }
    trial.plot("Gradients that reach the server", "", "kB", series)
