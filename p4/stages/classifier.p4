// Finds the stream that a host's packet belongs to.

control Classifier(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    action classify(tag_t tag) {
        meta.tag = tag;
    }

    // An entry names a set of ports by requiring the bits of all the others in its bank to be zero.
    table rules {
        key = {
            std.ingress_port[7:5]: exact @name("bank");
            32w1 << std.ingress_port[4:0]: ternary @name("port_bit");
            hdr.ipv4.destination: ternary @name("destination");
            hdr.ipv4.protocol: ternary @name("protocol");
            meta.source_port: ternary @name("source_port");
            meta.destination_port: ternary @name("destination_port");
            // Still the host's. The queue stage overwrites it.
            hdr.ipv4.dscp: ternary @name("dscp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = CLASSIFIERS;
    }

    apply {
        rules.apply();
    }
}
