import json

from intents.documents import read_document
from mininet_labs.trial import Traffic, Trial

NEEDED_BPS, LINK_BPS = 640e9, 400e9
PAIRS = (("gpu1", "gpu3"), ("gpu2", "gpu4"))
BACKUP = [Traffic("backup1", "backup2", flows=32, dscp=26)]


def colliding(trial: Trial, port: int) -> list[Traffic]:
    """The job's flows, on ports that leaf1's hash would send to spine1."""
    address = {host["name"]: host["addresses"][0] for host in trial.lab.status()["hosts"]}
    uplink, flows = trial.lab.find_port("leaf1:spine1")[1], []
    for source, target in PAIRS:
        entry, port = trial.lab.find_port(f"leaf1:{source}")[1], port + 1
        for source_port in range(port + 10_000, port + 10_064):
            packet = f"{address[target]} from {address[source]} iif {entry} ipproto tcp sport {source_port}"
            (route,) = json.loads(trial.run("leaf1", *f"ip -j route get {packet} dport {port}".split()))
            if route["dev"] == uplink:
                break
        flows.append(Traffic(source, target, source_port=source_port, port=port))
    return flows


def check(trial: Trial) -> None:
    agents = read_document(trial.work / "agents.yaml").fields(("agents",))["agents"]
    hosts = ",".join(each.text() for each in (agents.items() if agents.is_list else [agents]))
    # Each measurement needs ports of its own, and all are chosen before any route is pinned.
    jobs = [colliding(trial, port) for port in (10_000, 10_100, 10_200, 10_300)]
    routes = trial.run("leaf1", "ip", "route")

    trial.step("Shadow: book intents.yaml, and send the job's two flows on ports that collide.")
    trial.lab.stop_controller()
    trial.lab.start_controller(shadow=True)
    for caveat in trial.book(trial.work / "intents.yaml")[0].caveats:
        trial.note(caveat)
    trial.expect(trial.run("leaf1", "ip", "route") == routes, "leaf1's routes are as they were")
    shadow = trial.measure({"job": jobs[0]}, seconds=3)
    trial.expect_rate("the job", shadow["job"].bps, at_most=1.1 * LINK_BPS)

    trial.step("Steer: restart the controller out of shadow, and send flows that would collide again.")
    trial.lab.stop_controller()
    trial.lab.start_controller()
    trial.wait_for(lambda: all(each.state == "ACTIVE" for each in trial.weft.bookings()), "the bookings")
    steered = trial.measure({"job": jobs[1]}, seconds=3)
    trial.expect_rate("the job", steered["job"].bps, at_least=0.95 * NEEDED_BPS)

    trial.step("Add the backup, which forges the booked class.")
    crowded = trial.measure({"job": jobs[2], "backup": BACKUP}, seconds=3)

    trial.step(f"Enforce: start agents on {hosts}, and send the same again.")
    with agents.blame():
        trial.lab.set_agents(True, hosts)
    enforced = trial.measure({"job": jobs[3], "backup": BACKUP}, seconds=6, warm_up=3)
    trial.expect_rate("the job", enforced["job"].bps, at_least=0.95 * NEEDED_BPS)
    trial.plot_rates("In shadow, steered, crowded and enforced", shadow, steered, crowded, enforced)
