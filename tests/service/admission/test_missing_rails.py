import pytest

from tests.support.cli import run
from tests.support.fabrics import build


@pytest.mark.parametrize(
    ("text", "warns"),
    [("ring 100Gbps on h[1-4]", True), ("ring 100Gbps on h[1,3-4]", False), ("10Gbps from h1 to h2", False)],
)
def test_a_collective_over_a_host_that_lacks_a_nic_says_so(start_weft, text, warns):
    nics = [
        (f"h{host}", f"rail{rail}", 400) for host in range(1, 5) for rail in (1, 2) if (host, rail) != (2, 2)
    ]
    weft = start_weft(build([*nics, ("rail1", "spine1", 400), ("rail2", "spine1", 400)]))
    submitted = run("intent", "submit", f"{text} for 1h, named job", home=weft.home)
    shown = run("intent", "show", "job", home=weft.home)
    assert ["fewer than 2 NICs on h2" in " ".join(each.out.split()) for each in (submitted, shown)] == [
        warns
    ] * 2
