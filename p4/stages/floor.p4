// Keeps each intent, and the control share, to what the outgoing port owes it. The rest goes on as best effort.

// A small frame takes a whole slot of the queue, so a byte rate alone would let it take another job's room.
// Bare ACKs have an allowance of their own, as they have queues of their own.
control Floor(inout metadata_t meta, in standard_metadata_t std) {
    direct_meter<colour_t>(MeterType.packets) packet_meter;
    direct_meter<colour_t>(MeterType.bytes) byte_meter;
    tag_t owner;

    action meter_packets() {
        packet_meter.read(meta.colour);
    }

    action no_floor() {
        meta.colour = RED;
    }

    table packets {
        key = {
            owner: exact @name("owner");
            std.egress_spec: exact @name("port");
            meta.bare_ack: exact @name("bare_ack");
        }
        actions = { meter_packets; @defaultonly no_floor; }
        const default_action = no_floor;
        meters = packet_meter;
        size = 2 * (FLOORS + PORTS);
    }

    // `rate_bps` records the exact rate for read-back; the meters hold it scaled and rounded.
    action owe(bit<64> rate_bps) {
        byte_meter.read(meta.colour);
    }

    table rules {
        key = {
            owner: exact @name("owner");
            std.egress_spec: exact @name("port");
        }
        actions = { owe; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = byte_meter;
        size = FLOORS + PORTS;
    }

    apply {
        if (meta.class == BOOKED) {
            owner = meta.tag >> STREAM_BITS;
        } else {
            owner = CONTROL_SHARE_OWNER;
        }
        packets.apply();
        if (meta.colour != RED && meta.bare_ack == 0) {
            rules.apply();
        }
        if (meta.colour == RED) {
            meta.class = BEST_EFFORT;
        }
    }
}
