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


def test_slurms_short_names_get_their_ranks_on_a_fabric_of_long_ones(slurm, site, start_weft, tmp_path):
    hosts = "'gpu[1-2].example.org'"
    weft = start_weft(f"hosts: {hosts}\nswitches: s1\nlinks: [{{a: {hosts}, b: s1, speed: 400G}}]")
    assert Prolog(site._replace(home=weft.home), slurm.start("1", "gpu[1-2]"), "40%").run()
    script = f'. {tmp_path}/lab/1.env; echo "$WEFT_HOST_RANK $MASTER_ADDR"'
    printed = subprocess.check_output(["/bin/sh", "-c", script], env={"SLURMD_NODENAME": "gpu2"}, text=True)
    assert printed.split() == ["1", "gpu1"]
