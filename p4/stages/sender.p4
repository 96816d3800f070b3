// Gives a host's packet its label and class, and decides whether it will carry telemetry.

const bit<8> OPCODE_CNP = 0x81;
const bit<32> CNP_BYTES = 74;

control Sender(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    Pin() pin;
    Pairs() pairs;
    Peer() peer;
    Limit() limit;
    Share(METERS) share;
    Verdicts() verdicts;
    direct_meter<colour_t>(MeterType.packets) notification_meter;
    bool limited = false;
    bool counted = false;

    // `limit_bps` also records the exact ceiling for read-back.
    action send(label_t label, bit<8> balancing, bit<32> sample_every, bit<64> limit_bps, bit<1> counts_pairs) {
        meta.label = label;
        meta.balancing = balancing;
        meta.sample_every = sample_every;
        limited = limit_bps != 0;
        counted = counts_pairs == 1;
    }

    action unclaimed() {
        meta.tag = 0;
    }

    table rules {
        key = {
            meta.tag: exact @name("tag");
            std.ingress_port: exact @name("port");
        }
        actions = { send; @defaultonly unclaimed; }
        const default_action = unclaimed;
        size = METERS;
    }

    action meter_notifications() {
        notification_meter.read(meta.colour);
    }

    // Only frames of a CNP's own size enter the control queue, and only a few from each port.
    table notifications {
        key = { std.ingress_port: exact @name("port"); }
        actions = { meter_notifications; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = notification_meter;
        size = PORTS;
    }

    apply {
        if (meta.tag != 0) {
            rules.apply();
        }
        if (hdr.bth.isValid() && hdr.bth.opcode == OPCODE_CNP && std.packet_length == CNP_BYTES) {
            if (notifications.apply().hit) {
                if (meta.colour != RED) {
                    meta.class = CONTROL;
                }
            }
        }

        if (meta.tag != 0) {
            pin.apply(hdr, meta, std);
            if (counted) {
                pairs.apply(hdr, meta, std);
            }
            if (limited) {
                limit.apply(meta, std.ingress_port, SENDER_EXCESS);
            }
            if (meta.class != CONTROL && meta.drop == KEEP) {
                meta.class = BOOKED;
                // A job at its share must still acknowledge. The floors bound its ACKs.
                if (meta.bare_ack == 0) {
                    share.apply(meta, std);
                    if (meta.colour == RED) {
                        meta.class = BEST_EFFORT;
                    }
                }
            }
            verdicts.apply(meta, std.ingress_port);
        } else if (meta.class != CONTROL) {
            peer.apply(hdr, meta, std);
        }

        if (meta.sample_every != 0 && meta.bare_ack == 0 && !hdr.ipv4_options.isValid()
                && (hdr.tcp.isValid() || hdr.udp.isValid())) {
            bit<32> draw;
            random(draw, 1, meta.sample_every);
            meta.sampled = draw == 1;
        }
    }
}
