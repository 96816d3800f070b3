// One NIC's share of a stream. The sender and the receiver stage each have their own.

// BMv2's queues count packets, so small frames within a byte rate could still take another job's room.
// Bare ACKs have an allowance of their own, as they have queues of their own.
control Share(in metadata_t meta, in bit<9> port, in bool weigh, out colour_t colour) {
    direct_meter<colour_t>(MeterType.packets) packet_meter;
    direct_meter<colour_t>(MeterType.bytes) byte_meter;
    colour_t by_bytes = GREEN;

    action meter_packets() {
        packet_meter.read(colour);
    }

    action meter_bytes() {
        byte_meter.read(by_bytes);
    }

    table packets {
        key = {
            meta.tag: exact @name("tag");
            port: exact @name("port");
            meta.bare_ack: exact @name("bare_ack");
        }
        actions = { meter_packets; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = packet_meter;
        size = 2 * METERS;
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
        colour = GREEN;
        packets.apply();
        if (colour != RED && meta.bare_ack == 0 && weigh) {
            bytes.apply();
            colour = by_bytes > colour ? by_bytes : colour;
        }
    }
}

control Verdicts(in metadata_t meta, in bit<9> port, in verdict_t verdict) {
    direct_counter(CounterType.bytes) seen;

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
