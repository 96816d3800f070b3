from mininet_labs.trial import Traffic, Trial

RANKS = ["gpu1", "gpu4", "gpu2", "gpu5", "gpu3", "gpu6"]
RATE_BPS = 360e9
# One flow for each edge, as with one RDMA queue pair. The ports are fixed, so every run hashes alike.
RING = {
    f"{source} to {target}": [Traffic(source, target, udp_bps=RATE_BPS, source_port=20_000, port=5001)]
    for source, target in zip(RANKS, RANKS[1:] + RANKS[:1], strict=True)
}


def check(trial: Trial) -> None:
    trial.step("With nothing booked, each leaf hashes three flows onto three spines.")
    hashed = trial.measure(RING, seconds=3, warm_up=1)
    slowest = min(edge.bps for edge in hashed.values())
    trial.expect(
        slowest < 0.7 * RATE_BPS, f"flows collide: the ring runs at {slowest / RATE_BPS:.0%} of its rate"
    )

    trial.step("Book intents.yaml.")
    trial.book(trial.work / "intents.yaml")

    trial.step("Send the same flows again.")
    booked = trial.measure(RING, seconds=4, warm_up=1)
    for edge, delivery in booked.items():
        trial.expect_rate(edge, delivery.bps, at_least=0.95 * RATE_BPS)
    runs = {"hashed": hashed, "booked": booked}
    bars = {name: [(edge, each.bps / 1e9) for edge, each in run.items()] for name, run in runs.items()}
    trial.plot("The edges of the ring", "", "Gbps", bars)
