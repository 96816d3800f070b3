"""How a topology says that it is steered."""

import pytest

from controller.topology.document import draft_from_document, fabric_from_document
from controller.topology.recable import recable
from controller.topology.writing import to_document
from intents.errors import InputError
from intents.model import Steering


def document(*drivers, **more):
    switches = {"leaf1": {}, "leaf2": {}, "spine": {}}
    for name, driver in zip(switches, drivers, strict=False):
        switches[name] = {"endpoint": {"driver": driver, "address": f"{name}:179"}}
    links = [("h1", "leaf1"), ("h2", "leaf2"), ("leaf[1-2]", "spine")]
    links = [{"a": a, "b": b, "speed": "100Gbps"} for a, b in links]
    return {"hosts": "h[1-2]", "switches": switches, "links": links, **more}


@pytest.mark.parametrize(
    ("written", "steering"),
    [
        (document(), Steering.LABEL),
        (document("ovs", "bmv2"), Steering.LABEL),
        (document(steering="Destination"), Steering.DESTINATION),
        (document("bgp", "bgp"), Steering.DESTINATION),
    ],
)
def test_steering_follows_the_key_or_the_drivers_and_survives_an_export(written, steering):
    fabric = fabric_from_document(written)
    assert fabric.steering is steering
    assert fabric_from_document(to_document(fabric)).steering is steering
    assert recable(fabric, draft_from_document(written)).changes == []


def test_a_file_without_endpoints_keeps_the_steering_of_the_stored_ones():
    stored = fabric_from_document(document("bgp", "bgp"))
    assert recable(stored, draft_from_document(document())).fabric.steering is Steering.DESTINATION


def test_a_change_of_steering_is_listed():
    changed = recable(fabric_from_document(document()), draft_from_document(document(steering="destination")))
    assert list(map(str, changed.changes)) == ["~ fabric: steering label -> destination"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (document(steering="destinaton"), "must be label or destination.*did you mean"),
        (document(steering="none"), "weft serve --shadow"),
        (document("bgp", steering="label"), "leaf1 has the driver bgp, which cannot steer by label"),
        (document("bgp", "ovs"), "leaf2 has the driver ovs and leaf1 has bgp"),
        (document(steering="destination", ocs="prism"), "prism is an optical switch"),
    ],
)
def test_what_cannot_work_is_refused(written, cause):
    with pytest.raises(InputError, match=cause):
        fabric_from_document(written)
