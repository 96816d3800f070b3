// Gives a sender's packets to one NIC, or to a prefix behind it, a label of their own.

control Pin(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    action relabel(label_t label) {
        meta.label = label;
    }

    table rules {
        key = {
            meta.tag: exact @name("tag");
            std.ingress_port: exact @name("port");
            hdr.ipv4.destination: lpm @name("destination");
        }
        actions = { relabel; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PINS;
    }

    apply {
        rules.apply();
    }
}
