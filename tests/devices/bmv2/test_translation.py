"""Rules become P4Runtime messages and come back, and endpoints are checked. None of this needs a switch."""

from random import Random

import pytest
from finsy.proto import p4r

from controller.devices.bmv2.encoding import INSERT, Encoder
from controller.devices.bmv2.entries import entries_of
from controller.devices.bmv2.options import read_options
from controller.devices.bmv2.pipeline import load_pipeline
from controller.devices.bmv2.readback import rules_of
from controller.devices.bmv2.session import BATCH
from controller.devices.bmv2.templates import Templates
from controller.devices.driver import DeviceError
from controller.model.addresses import Prefix
from controller.model.fabric import Endpoint
from controller.model.rules import (
    Backup,
    FloorRule,
    NextHop,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    SenderRule,
)
from intents.errors import InputError
from intents.model import Match, PortRange
from tests.support.bench import LAB_SCALE
from tests.support.leaf_rules import (
    CLASSIFIER,
    FLOORS,
    PEER,
    RECEIVER,
    REMOTE,
    ROUTE,
    SENDER,
    random_rule,
    route,
)

ENCODER = Encoder(load_pipeline())
TEMPLATES = Templates(load_pipeline(), 1, 1514)
PROTECTED = ROUTE._replace(backups=(Backup(5, 9, (NextHop(4, 1), NextHop(6, 2))),))


def through_the_wire(entry):
    request = p4r.WriteRequest.FromString(ENCODER.update(INSERT, entry)[0])
    [update] = request.updates
    assert update.type == p4r.Update.INSERT
    return load_pipeline().decode(update.entity.table_entry)


@pytest.mark.parametrize("scale", [1, LAB_SCALE])
def test_every_rule_reads_back_as_itself(scale):
    random = Random(0)
    for rule in [PROTECTED, route(1, REMOTE, {4: 1, 5: 255}), *(random_rule(random) for _ in range(500))]:
        entries = entries_of(rule, scale)
        assert rules_of(map(through_the_wire, entries), scale) == ([rule], [])


@pytest.mark.parametrize(("scale", "frame_bytes"), [(1, 1514), (LAB_SCALE, 9014)])
def test_templates_give_the_very_bytes_of_the_rules_entries(scale, frame_bytes):
    random, templates, rules = Random(0), Templates(load_pipeline(), scale, frame_bytes), []
    for rule in [PROTECTED, FLOORS[0], *(random_rule(random) for _ in range(200))]:
        rules.append(rule)
        port, name = random.randint(1, 255), random.getrandbits(39)
        if isinstance(rule, RouteRule):
            prefixes = (Prefix.holding(port << 24, length) for length in (rule.destination.length, 0, 8, 32))
            rules += [rule._replace(label=name, destination=prefix) for prefix in prefixes]
        elif isinstance(rule, SenderRule | ReceiverRule | FloorRule):
            rules.append(rule._make((name, port, *rule[2:])))
        if isinstance(rule, SenderRule):
            rules += [rule._replace(label=label) for label in (0, 1, 255, 256, 2**39, 2**40 - 1)]
    for order in (rules, sorted(rules, key=lambda rule: rule.key[0])):
        filled, counts = zip(*templates.inserts(order), strict=True)
        each = [encoded for encoded, _ in templates.entry_by_entry(order)]
        request = b"".join(filled)
        assert request == b"".join(each) == p4r.WriteRequest.FromString(request).SerializeToString()
        assert len(counts) < sum(counts) == len(each) and max(counts) < BATCH


@pytest.mark.parametrize(
    "rule",
    [SENDER._replace(limit_bps=10**11), RECEIVER._replace(limit_bps=10**11), FLOORS[0], QueueRule(1, 10**11)],
)
def test_a_rule_that_lacks_any_entry_is_not_installed(rule):
    entries = entries_of(rule, LAB_SCALE)
    for lost in entries:
        rest = [entry for entry in entries if entry != lost]
        assert rules_of(rest, LAB_SCALE) == ([], rest)


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (route(2**40, REMOTE, {4: 1}), "out of range in route.rules"),
        (route(1, Prefix(2**32, 24), {4: 1}), "out of range in route.rules"),
        (SENDER._replace(tag=-1), "out of range in sender.share.bytes"),
        (SENDER._replace(label=-1), "out of range in sender.rules"),
        (RECEIVER._replace(port=256), "no port 256"),
        (FLOORS[0]._replace(slot=2**39), "cannot install"),
        (PortRule(256, None), "no port 256"),
        (route(1, REMOTE, {4: 200, 5: 57}), "add up to 257"),
        (CLASSIFIER._replace(ports=(1, 40)), "one bank"),
        (PEER._replace(ports=(1, 40)), "one bank"),
        (CLASSIFIER._replace(match=Match(6, PortRange(1, 2))), "aligned block"),
    ],
)
def test_what_the_pipeline_cannot_hold_is_refused(rule, complaint):
    with pytest.raises(DeviceError, match=complaint):
        list(TEMPLATES.inserts([route(1, REMOTE, {4: 1}), SENDER, RECEIVER, FLOORS[0], rule]))


@pytest.mark.parametrize(
    ("address", "options", "complaint"),
    [
        ("leaf1", {}, "not host:port"),
        ("leaf1:70000", {}, "from 1 to 65535"),
        ("leaf1:9559", {"device-id": "1"}, "device_id"),
        ("leaf1:9559", {"device_id": "-1"}, "not a whole number"),
        ("leaf1:9559", {"tls_cert": __file__}, "go together"),
        ("leaf1:9559", {"tls_ca": "/no/such/file"}, "cannot read /no/such/file"),
        ("leaf1:9559", {"tls_ca": __file__}, "not a PEM file"),
    ],
)
def test_a_bad_endpoint_is_refused_with_its_field(address, options, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        read_options(Endpoint("bmv2", address, options), "leaf1")
    assert "switches.leaf1.endpoint" in str(raised.value)
