// Recognises the addresses of this leaf's own NICs, and restores both MACs.

control Delivery(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    action deliver(port_t port, bit<48> mac) {
        meta.to_host = true;
        std.egress_spec = (bit<9>) port;
        hdr.ethernet.destination_kind = mac[47:40];
        hdr.ethernet.label = mac[39:0];
        hdr.ethernet.source_kind = GATEWAY_MAC[47:40];
        hdr.ethernet.tag = GATEWAY_MAC[39:0];
    }

    table rules {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { deliver; @defaultonly NoAction; }
        const default_action = NoAction;
        size = DELIVERIES;
    }

    action own() {
        meta.local = true;
    }

    // The leaf's prefixes beyond the one in its settings.
    table further_local {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { own; @defaultonly NoAction; }
        const default_action = NoAction;
        // New ones go in before the old come out.
        size = 2 * MAX_FURTHER_PREFIXES;
    }

    apply {
        if (rules.apply().miss) {
            further_local.apply();
        }
    }
}
