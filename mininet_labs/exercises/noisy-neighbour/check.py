from mininet_labs.trial import Traffic, Trial

NEEDED_BPS, UPLINK_BPS = 1.6e12, 2e12
TRAFFIC = {
    "job": [Traffic("gpu1", "gpu3"), Traffic("gpu2", "gpu4")],
    "backup": [Traffic("backup1", "backup2", flows=8, dscp=26)],
}


def check(trial: Trial) -> None:
    trial.step("With nothing booked, the job's two flows meet the backup's eight on the uplink.")
    before = trial.measure(TRAFFIC, seconds=3)

    trial.step("Book intents.yaml.")
    trial.book(trial.work / "intents.yaml")

    trial.step("Send the same traffic again.")
    after = trial.measure(TRAFFIC)
    trial.expect_rate("the job", after["job"].bps, at_least=0.95 * NEEDED_BPS)
    # The job's excess competes for what is not booked, and may win half of it.
    trial.expect_rate("the backup", after["backup"].bps, at_least=0.4 * (UPLINK_BPS - NEEDED_BPS))
    trial.plot_rates("Before and after the booking", before, after)
