// Counts what this leaf's hosts send: by destination for the traffic matrix, and by the job header's stage.

control Tally(in headers_t hdr, in standard_metadata_t std) {
    direct_counter(CounterType.bytes) sent;
    counter(PORTS * JOB_STAGES, CounterType.packets_and_bytes) stages;
    counter(PORTS * JOB_STAGES, CounterType.packets) retransmissions;

    action count() {}

    table rules {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { count; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = sent;
        size = TALLIES;
    }

    apply {
        rules.apply();
        if (hdr.job.isValid()) {
            bit<32> stage = (bit<32>) hdr.job.stage < JOB_STAGES ? (bit<32>) hdr.job.stage : JOB_STAGES - 1;
            bit<32> index = (bit<32>) std.ingress_port * JOB_STAGES + stage;
            stages.count(index);
            if (hdr.job.retransmission == 1) {
                retransmissions.count(index);
            }
        }
    }
}
