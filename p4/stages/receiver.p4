// Counts a stream's packets to one NIC, and drops those above its limit.

control Receiver(inout metadata_t meta, in standard_metadata_t std) {
    Limit() limit;
    Verdicts() verdicts;
    bool limited = false;

    // The rates are here for read-back.
    action receive(bit<64> rate_bps, bit<64> limit_bps) {
        limited = limit_bps != 0;
    }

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
            if (limited) {
                limit.apply(meta, std.egress_spec, RECEIVER_EXCESS);
            }
            verdicts.apply(meta, std.egress_spec);
        }
    }
}
