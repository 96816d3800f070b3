import json
from random import Random

from controller.topology import generate, shapes
from intents.client.fabric import Packet
from intents.client.twin import Flow
from tests.support.cli import run

LINE_BPS = 400 * 10**9
CLOS = {"stages": 3, "radix": 8}
HOSTS = Random(0).sample([f"gpu{n:02}" for n in range(1, 33)], 32)
PAIRS = list(zip(HOSTS[::2], HOSTS[1::2], strict=True))
SENTENCES = [f"400 Gbps between {a} and {b} for 1h" for a, b in PAIRS]


def assert_every_pair_gets_line_rate(weft):
    weft.settle()
    flows = [Flow(Packet(*ends, 17, 50_000, 4791), LINE_BPS) for pair in PAIRS for ends in (pair, pair[::-1])]
    assert min(weft.client.twin.offer(flows)) > 0.9999 * LINE_BPS


def test_one_file_of_pairs_fills_a_clos_offline_and_live(start_weft, tmp_path):
    (tmp_path / "clos.json").write_text(json.dumps(shapes.clos(**CLOS)))
    assert run("plan", "--topology", tmp_path / "clos.json", *SENTENCES).status == 0
    weft = start_weft(generate.clos(**CLOS))
    assert run("intent", "submit", "--wait", *SENTENCES, home=weft.home).status == 0
    assert_every_pair_gets_line_rate(weft)


def test_running_intents_move_only_for_one_that_may_preempt(start_weft):
    weft, refusals = start_weft(generate.clos(**CLOS)), 0
    for sentence in SENTENCES:
        weft.clock.advance("1s")
        weft.settle()
        before = weft.rules()
        ran = run("intent", "submit", "--json", sentence, home=weft.home)
        if ran.status:
            refusals += 1
            assert "with `preempt`" in ran.json["decisions"][0]["message"]
            weft.settle()
            assert weft.rules() == before
            assert run("intent", "submit", f"{sentence}, preempting", home=weft.home).status == 0
    assert refusals
    assert_every_pair_gets_line_rate(weft)
