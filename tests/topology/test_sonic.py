"""`weft topology export --format sonic`."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import run

# By table: its YANG module, and the names of its key's parts.
TABLES = {
    "PORT": ("port", "name"),
    "DSCP_TO_TC_MAP": ("dscp-tc-map", "name"),
    "TC_TO_QUEUE_MAP": ("tc-queue-map", "name"),
    "TC_TO_PRIORITY_GROUP_MAP": ("tc-priority-group-map", "name"),
    "MAP_PFC_PRIORITY_TO_QUEUE": ("pfc-priority-queue-map", "name"),
    "PORT_QOS_MAP": ("port-qos-map", "ifname"),
    "PFC_WD": ("pfcwd", "ifname"),
    "WRED_PROFILE": ("wred-profile", "name"),
    "SCHEDULER": ("scheduler", "name"),
    "QUEUE": ("queue", "ifname qindex"),
}
# In YANG, each entry of these is a list of pairs.
PAIRS = {
    "DSCP_TO_TC_MAP": ("dscp", "tc"),
    "TC_TO_QUEUE_MAP": ("tc", "qindex"),
    "TC_TO_PRIORITY_GROUP_MAP": ("tc", "pg"),
    "MAP_PFC_PRIORITY_TO_QUEUE": ("pfc_priority", "qindex"),
}
# RFC 7951 writes these without quotes.
BARE = re.compile(r"tc|speed|weight|\w+_time|POLL_INTERVAL|wred_\w+_enable")
LEAF1_PORTS = ("Ethernet0", "Ethernet8", "Ethernet256", "Ethernet264")


@pytest.fixture
def site(examples):
    return (examples / "sonic.yaml").read_text()


def export(text, *words):
    return run("topology", "export", "-", "--format", "sonic", *words, stdin=text)


@pytest.fixture
def yanglint(tmp_path):
    """Gives yanglint's complaint about a leaf1 that has loaded these tables, or nothing."""
    source = Path(os.environ.get("WEFT_SONIC_YANG", "/nonexistent"))
    if not (source / "yang-models").is_dir() or not shutil.which("yanglint"):
        pytest.skip("needs yanglint and SONiC's YANG models: set WEFT_SONIC_YANG to src/sonic-yang-models")
    models = shutil.copytree(source / "yang-models", tmp_path / "models")
    # SONiC's build makes these two from templates, whose only choice is which validator they are for.
    for name in ("sonic-types.yang", "sonic-extension.yang"):
        if not (models / name).exists():
            template = (source / "yang-templates" / f"{name}.j2").read_text()
            text = re.sub(r'(?s){%-? if yang_model_type == "cvl".*?{%-? (else|endif) -?%}', "", template)
            (models / name).write_text(re.sub(r"{%.*?%}", "", text))

    def typed(fields):
        return {key: json.loads(value) if BARE.fullmatch(key) else value for key, value in fields}

    def check(tables):
        ports = {name: {"lanes": name.removeprefix("Ethernet"), "speed": "400000"} for name in LEAF1_PORTS}
        data = {}
        for table, entries in {"PORT": ports, **tables}.items():
            (module, parts), rows = TABLES[table], []
            for key, fields in entries.items():
                row = dict(zip(parts.split(), key.split("|"), strict=True))
                if table in PAIRS:
                    row[table] = [typed(zip(PAIRS[table], pair, strict=True)) for pair in fields.items()]
                rows.append(row if table in PAIRS else row | typed(fields.items()))
            data[f"sonic-{module}:sonic-{module}"] = {table: {f"{table}_LIST": rows}}
        (file := tmp_path / "data.json").write_text(json.dumps(data))
        modules = [models / f"sonic-{module}.yang" for module, _ in TABLES.values()]
        modules.append(models / "sonic-device_metadata.yang")
        done = subprocess.run(
            ["yanglint", "-p", models, "-t", "config", *modules, file], capture_output=True, text=True
        )
        return done.stderr if done.returncode else ""

    return check


@pytest.mark.parametrize("links", ["speed: 800G", "speed: 1G, reserve: 0%", "speed: 1.6T, reserve: 60%"])
def test_it_passes_sonics_own_models(site, yanglint, links):
    assert yanglint(export(site.replace("speed: 800G", links), "--switch", "leaf1").json) == ""


@pytest.mark.parametrize(
    ("table", "key", "field", "value"),
    [
        ("SCHEDULER", "WEFT_WEIGHT_1", "weight", "200"),
        ("QUEUE", "Ethernet0|3", "wred_profile", "NO_SUCH_PROFILE"),
        ("PORT_QOS_MAP", "Ethernet8", "pfc_enable", "3,9"),
        ("DSCP_TO_TC_MAP", "WEFT", "64", "3"),
        ("PFC_WD", "Ethernet0", "no_such_field", "1"),
    ],
)
def test_the_models_refuse_a_wrong_value(site, yanglint, table, key, field, value):
    tables = export(site, "--switch", "leaf1").json
    tables[table][key][field] = value
    assert re.search(f"{value}|{field}", yanglint(tables))


@pytest.mark.parametrize("reserve", [0, 2, 5, 7.5, 30])
def test_a_full_port_serves_all_that_can_be_booked(site, reserve):
    tables = export(site.replace("800G", f"800G, reserve: {reserve}%"), "--switch", "leaf1").json
    port = tables["PORT_QOS_MAP"]["Ethernet256"]

    def queue_of(dscp):
        traffic_class = tables["DSCP_TO_TC_MAP"][port["dscp_to_tc_map"]][str(dscp)]
        return tables["TC_TO_QUEUE_MAP"][port["tc_to_queue_map"]][traffic_class]

    def scheduler(dscp):
        return tables["SCHEDULER"][tables["QUEUE"][f"Ethernet256|{queue_of(dscp)}"]["scheduler"]]

    booked, secondary, rest = (int(scheduler(dscp)["weight"]) for dscp in (26, 34, 0))
    assert booked / (booked + secondary + rest) >= min(1 - reserve / 100, 0.98)
    assert (scheduler(48)["type"], scheduler(48)["pir"]) == ("STRICT", "5000000000")
    assert port["pfc_enable"] == f"{queue_of(26)},{queue_of(34)}" == "3,4"
    assert {queue_of(dscp) for dscp in range(64) if dscp not in (26, 34, 48)} == {"0"}
    marking = tables["WRED_PROFILE"][tables["QUEUE"]["Ethernet256|3"]["wred_profile"]]
    assert (marking["green_min_threshold"], marking["green_max_threshold"]) == ("1000000", "4000000")


def test_a_folder_gets_a_file_for_each_switch(site, tmp_path):
    assert export(site, "-o", tmp_path / "queues")[:2] == (0, "")
    files = {file.stem: json.loads(file.read_text()) for file in (tmp_path / "queues").iterdir()}
    assert sorted(files) == ["leaf1", "leaf2", "spine1", "spine2"]
    assert files["leaf1"] == export(site, "--switch", "leaf1").json
    assert set(files["leaf1"]) == set(TABLES) - {"PORT"}
    assert set(files["leaf1"]["PORT_QOS_MAP"]) == {"global", *LEAF1_PORTS}
    assert set(files["spine2"]["PFC_WD"]) == {"GLOBAL", "Ethernet0", "Ethernet8"}


def test_what_could_not_be_loaded_is_not_written(site, tmp_path):
    numbered = export(site.replace("port_a: Ethernet264", "port_a: 9"), "-o", tmp_path / "queues")
    assert numbered.status and "leaf1:9 has only a number" in numbered.err
    assert not (tmp_path / "queues").exists()
    assert "--switch NAME, or -o FOLDER" in export(site).err
    assert "no switch is named 'gpu1'" in export(site, "--switch", "gpu1").err
    assert "leaf1:etp33: CONFIG_DB" in export(site.replace("Ethernet264", "etp33"), "--switch", "leaf1").err
