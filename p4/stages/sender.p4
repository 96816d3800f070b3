// Gives a host's packet its label and class, and decides whether it will carry telemetry.

const bit<8> OPCODE_CNP = 0x81;
const bit<32> CNP_BYTES = 74;

control Sender(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    Share() share;
    Verdicts() verdicts;
    direct_meter<colour_t>(MeterType.packets) notification_meter;
    colour_t notification_colour = GREEN;

    // `rate_bps` records the rule's exact rate for read-back; the meters hold it scaled and rounded.
    action send(label_t label, bit<8> balancing, class_t class, bit<32> sample_every, bit<64> rate_bps) {
        meta.label = label;
        meta.balancing = balancing;
        meta.class = class;
        meta.sample_every = sample_every;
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
        notification_meter.read(notification_colour);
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
                if (notification_colour != RED) {
                    meta.class = CONTROL;
                }
            }
        }

        if (meta.tag != 0) {
            verdict_t verdict = AS_BEST_EFFORT;
            if (meta.class == BOOKED || meta.class == SECONDARY) {
                colour_t colour;
                share.apply(meta, std.ingress_port, true, colour);
                if (colour != RED) {
                    verdict = AS_BOOKED;
                    meta.near_share = colour == YELLOW;
                } else if (hdr.bth.isValid()) {
                    // Another queue would reorder RoCEv2, which then resends everything since the gap.
                    verdict = DROPPED;
                    meta.drop = SENDER_EXCESS;
                } else {
                    meta.class = BEST_EFFORT;
                }
            }
            verdicts.apply(meta, std.ingress_port, verdict);
        }

        if (meta.sample_every != 0 && meta.bare_ack == 0 && !hdr.ipv4_options.isValid()
                && (hdr.tcp.isValid() || hdr.udp.isValid())) {
            bit<32> draw;
            random(draw, 1, meta.sample_every);
            meta.sampled = draw == 1;
        }
    }
}
