// Gives the control share to packets between a booking's hosts that no sender claims.

control Peer(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    Share(PORTS) share;

    action befriend() {}

    // Ports are matched as in the classifier.
    table rules {
        key = {
            std.ingress_port[7:5]: exact @name("bank");
            32w1 << std.ingress_port[4:0]: ternary @name("port_bit");
            hdr.ipv4.destination: ternary @name("destination");
        }
        actions = { befriend; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PEERS;
    }

    apply {
        if (rules.apply().hit) {
            share.apply(meta, std);
            if (meta.colour != RED) {
                meta.class = SECONDARY;
            }
        }
    }
}
