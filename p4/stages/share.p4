// Meters and counters that several stages have, each its own.

// Meters a host's packet against its sender's share, or with tag 0 against its port's control share.
control Share(inout metadata_t meta, in standard_metadata_t std)(bit<32> room) {
    direct_meter<colour_t>(MeterType.bytes) byte_meter;

    // `rate_bps` records the exact rate for read-back; the meter holds it scaled and rounded.
    action meter_bytes(bit<64> rate_bps) {
        byte_meter.read(meta.colour);
    }

    action no_share() {
        meta.colour = RED;
    }

    table bytes {
        key = {
            meta.tag: exact @name("tag");
            std.ingress_port: exact @name("port");
        }
        actions = { meter_bytes; @defaultonly no_share; }
        const default_action = no_share;
        meters = byte_meter;
        size = room;
    }

    apply {
        bytes.apply();
    }
}

// A stream's ceiling at one NIC. It spares bare ACKs, whose loss would slow the traffic that comes the other way.
control Limit(inout metadata_t meta, in bit<9> port, in drop_t reason) {
    direct_meter<colour_t>(MeterType.bytes) byte_meter;

    action meter_bytes() {
        byte_meter.read(meta.colour);
    }

    table bytes {
        key = {
            meta.tag: exact @name("tag");
            port: exact @name("port");
        }
        actions = { meter_bytes; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = byte_meter;
        size = METERS;
    }

    apply {
        if (meta.bare_ack == 0 && meta.class != CONTROL) {
            meta.colour = GREEN;
            bytes.apply();
            if (meta.colour == RED) {
                meta.drop = reason;
            } else if (meta.colour == YELLOW) {
                meta.near_limit = true;
            }
        }
    }
}

control Verdicts(in metadata_t meta, in bit<9> port) {
    direct_counter(CounterType.bytes) seen;
    verdict_t verdict;

    action count() {}

    table counts {
        key = {
            meta.tag: exact @name("tag");
            port: exact @name("port");
            verdict: exact @name("verdict");
        }
        actions = { count; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = seen;
        size = 3 * METERS;
    }

    apply {
        if (meta.drop != KEEP) {
            verdict = DROPPED;
        } else if (meta.class == BOOKED) {
            verdict = AS_BOOKED;
        } else {
            verdict = AS_BEST_EFFORT;
        }
        counts.apply();
    }
}
