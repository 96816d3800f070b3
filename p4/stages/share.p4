// Meters and counters that several stages have, each its own.

// Whether a packet is within a rate. A small frame takes a whole slot of the queue, so a byte rate alone would
// let it take another job's room. Bare ACKs have an allowance of their own, as they have queues of their own.
control Share(in metadata_t meta, in tag_t owner, in bit<9> port, out colour_t colour)(bit<32> room) {
    direct_meter<colour_t>(MeterType.packets) packet_meter;
    direct_meter<colour_t>(MeterType.bytes) byte_meter;

    action meter_packets() {
        packet_meter.read(colour);
    }

    // `rate_bps` records the exact rate for read-back; the meters hold it scaled and rounded.
    action meter_bytes(bit<64> rate_bps) {
        byte_meter.read(colour);
    }

    table packets {
        key = {
            owner: exact @name("owner");
            port: exact @name("port");
            meta.bare_ack: exact @name("bare_ack");
        }
        actions = { meter_packets; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = packet_meter;
        size = 2 * room;
    }

    table bytes {
        key = {
            owner: exact @name("owner");
            port: exact @name("port");
        }
        actions = { meter_bytes; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = byte_meter;
        size = room;
    }

    apply {
        colour = RED;
        packets.apply();
        if (colour != RED && meta.bare_ack == 0) {
            bytes.apply();
        }
    }
}

// A stream's ceiling at one NIC. It spares bare ACKs, whose loss would slow the traffic that comes the other way.
control Limit(inout metadata_t meta, in bit<9> port, in drop_t reason) {
    direct_meter<colour_t>(MeterType.bytes) byte_meter;
    colour_t colour = GREEN;

    action meter_bytes() {
        byte_meter.read(colour);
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
            bytes.apply();
            meta.drop = colour == RED ? reason : KEEP;
            meta.near_limit = meta.near_limit || colour == YELLOW;
        }
    }
}

control Verdicts(in metadata_t meta, in bit<9> port) {
    direct_counter(CounterType.bytes) seen;
    verdict_t verdict = meta.drop != KEEP ? DROPPED : (meta.class == BOOKED ? AS_BOOKED : AS_BEST_EFFORT);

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
        counts.apply();
    }
}
