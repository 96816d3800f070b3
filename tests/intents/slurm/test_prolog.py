import subprocess

from intents.slurm.prolog import Prolog


def test_roce_jobs_share_nodes_if_each_has_its_own_dscp(slurm, live_site, weft, tmp_path):
    requests = {"1": "40% over roce dscp 24", "2": "{among: all, bandwidth: 40%, match: {dscp: 25}}"}
    for job, request in requests.items():
        assert Prolog(live_site, slurm.start(job, "gpu[01-02]"), request).run()
    for job, traffic_class in (("1", 98), ("2", 102)):
        assert weft.client.get(f"slurm:lab:{job}:0").state == "ACTIVE"
        script = f'. {tmp_path}/lab/{job}.env; echo "$NCCL_IB_TC $UCX_IB_TRAFFIC_CLASS"'
        printed = subprocess.run(
            ["/bin/sh", "-c", script], env={}, capture_output=True, text=True, check=True
        )
        assert printed.stdout.split() == [str(traffic_class)] * 2
    assert not Prolog(live_site, slurm.start("3", "gpu[01-02]"), "10% over roce").run()
