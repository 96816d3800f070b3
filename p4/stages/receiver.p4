// Counts a stream's packets to one NIC, and drops the booked ones above its share.

control Receiver(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    Share() share;
    Verdicts() verdicts;

    // `rate_bps` records the rule's exact rate for read-back; the meters hold it scaled and rounded.
    action receive(bit<64> rate_bps) {}

    table rules {
        key = {
            meta.tag: exact @name("tag");
            std.egress_spec: exact @name("port");
        }
        actions = { receive; @defaultonly NoAction; }
        const default_action = NoAction;
        size = METERS;
    }

    apply {
        if (rules.apply().hit) {
            verdict_t verdict = AS_BEST_EFFORT;
            if (meta.class == BOOKED) {
                colour_t colour;
                // A byte meter would charge the job for the INT that the fabric added.
                share.apply(meta, std.egress_spec, !hdr.int_md.isValid(), colour);
                if (colour == RED) {
                    verdict = DROPPED;
                    meta.drop = RECEIVER_EXCESS;
                } else {
                    verdict = AS_BOOKED;
                    meta.near_share = meta.near_share || colour == YELLOW;
                }
            }
            verdicts.apply(meta, std.egress_spec, verdict);
        }
    }
}
