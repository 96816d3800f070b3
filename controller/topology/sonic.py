"""A switch's static queues, ECN and PFC, as tables of SONiC's CONFIG_DB that `config load` merges in.

A class keeps its number as SONiC's traffic class, queue and PFC priority. Booked and secondary are 3 and 4,
the priority groups to which SONiC's stock buffers give lossless headroom, so no buffer table is needed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TypeAlias

from controller.model.fabric import Fabric
from controller.model.rules import CONTROL_SHARE, DSCP, TrafficClass
from intents.errors import InputError

# Table, key, field. Every value in CONFIG_DB is text.
ConfigDb: TypeAlias = dict[str, dict[str, dict[str, str]]]

_MAP = "WEFT"
_LOSSLESS = (TrafficClass.BOOKED, TrafficClass.SECONDARY)
_PRIORITIES = range(8)
# Marking starts and ends at these queueing delays, but at no less than one jumbo frame a microsecond.
_MARKING_US = {"min": 10, "max": 40}
_JUMBO_BYTES = 9216
_MARKING_PERCENT = 10
# The watchdog needs this long to poll this many ports.
_WATCHDOG_MS, _WATCHDOG_PORTS = 200, 32
_LONGEST_POLL_MS = 1000


def to_config_db(fabric: Fabric, switch: int) -> ConfigDb:
    links = fabric.links_from(switch).tolist()
    tables: ConfigDb = defaultdict(dict, _maps())
    poll_ms = min(_WATCHDOG_MS * (math.ceil(len(links) / _WATCHDOG_PORTS) or 1), _LONGEST_POLL_MS)
    tables["PFC_WD"]["GLOBAL"] = {"POLL_INTERVAL": str(poll_ms)}
    # Some chips classify by the switch's map, and not by the port's.
    tables["PORT_QOS_MAP"]["global"] = {"dscp_to_tc_map": _MAP}
    lossless = ",".join(str(each.value) for each in _LOSSLESS)
    for link in links:
        port, speed_bps = _interface(fabric, link), fabric.speed_bps.item(link >> 1)
        maps = dict.fromkeys(("dscp_to_tc_map", "tc_to_queue_map", "tc_to_pg_map", "pfc_to_queue_map"), _MAP)
        tables["PORT_QOS_MAP"][port] = maps | {"pfc_enable": lossless, "pfcwd_sw_enable": lossless}
        tables["PFC_WD"][port] = {
            "action": "drop",
            "detection_time": str(poll_ms),
            "restoration_time": str(poll_ms),
        }
        marking, control = (f"WEFT_{kind}_{speed_bps // 10**6}M" for kind in ("ECN", "CONTROL"))
        tables["WRED_PROFILE"][marking] = _marking(speed_bps)
        for queue, weight in _weights(speed_bps, fabric.bookable_bps.item(link >> 1)).items():
            scheduler = f"WEFT_WEIGHT_{weight}"
            tables["SCHEDULER"][scheduler] = {"type": "DWRR", "weight": str(weight)}
            tables["QUEUE"][f"{port}|{queue.value}"] = {"scheduler": scheduler, "wred_profile": marking}
        # It goes first, so without a ceiling a host that forged its DSCP could starve every booking.
        ceiling = str(math.ceil(speed_bps * CONTROL_SHARE / 8))
        tables["SCHEDULER"][control] = {
            "type": "STRICT",
            "meter_type": "bytes",
            "cir": ceiling,
            "pir": ceiling,
        }
        tables["QUEUE"][f"{port}|{TrafficClass.CONTROL.value}"] = {"scheduler": control}
    return dict(tables)


def foreign_names(fabric: Fabric, switches: list[int]) -> list[str]:
    """The ports that are not named as CONFIG_DB names them. They may be aliases, which it does not take."""
    links = (link for switch in switches for link in fabric.links_from(switch).tolist())
    return [fabric.describe_port(link) for link in links if not fabric.port_name(link).startswith("Ethernet")]


def _maps() -> ConfigDb:
    classes = {dscp: each.value for each, dscp in DSCP.items()}
    unchanged = {str(each): str(each) for each in _PRIORITIES}
    return {
        "DSCP_TO_TC_MAP": {
            _MAP: {str(dscp): str(classes.get(dscp, TrafficClass.BEST_EFFORT.value)) for dscp in range(64)}
        },
        "TC_TO_QUEUE_MAP": {_MAP: unchanged},
        "TC_TO_PRIORITY_GROUP_MAP": {
            _MAP: {str(each): str(each if each in _LOSSLESS else 0) for each in _PRIORITIES}
        },
        "MAP_PFC_PRIORITY_TO_QUEUE": {_MAP: unchanged},
    }


def _interface(fabric: Fabric, link: int) -> str:
    name, place = fabric.port_name(link), fabric.describe_port(link)
    if name.isdigit():
        raise InputError(
            f"{place} has only a number, and SONiC's name for it depends on the platform; "
            "name the port in the topology, as in `port_b: Ethernet0`"
        )
    if "|" in name or name.lower() == "global":
        raise InputError(f"{place} cannot be the name of a port in SONiC")
    return name


def _weights(speed_bps: int, bookable_bps: int) -> dict[TrafficClass, int]:
    """In percent. Booked traffic may take all that can be booked, and the others divide the reserve."""
    reserve = min(100 * (speed_bps - bookable_bps) // speed_bps, 99)
    secondary = max(min(round(100 * CONTROL_SHARE), reserve - 1), 1)
    return {
        TrafficClass.BEST_EFFORT: max(reserve - secondary, 1),
        TrafficClass.BOOKED: 100 - reserve,
        TrafficClass.SECONDARY: secondary,
    }


def _marking(speed_bps: int) -> dict[str, str]:
    profile = {"ecn": "ecn_all"}
    for colour in ("green", "yellow", "red"):
        profile[f"wred_{colour}_enable"] = "true"
        profile[f"{colour}_drop_probability"] = str(_MARKING_PERCENT)
        for end, delay_us in _MARKING_US.items():
            profile[f"{colour}_{end}_threshold"] = str(delay_us * max(speed_bps // 8_000_000, _JUMBO_BYTES))
    return profile
