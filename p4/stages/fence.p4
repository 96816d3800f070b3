// Decides who may reach a NIC.

control Fence(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    action allow() {}

    action deny() {
        meta.drop = FENCED;
    }

    table rules {
        key = {
            std.egress_spec: exact @name("port");
            hdr.ipv4.source: lpm @name("source");
        }
        actions = { allow; deny; }
        const default_action = allow;
        size = FENCES;
    }

    apply {
        rules.apply();
    }
}
