// Chooses the next hop under the packet's label, and a backup if that port is down.
//
// An entry holds its own weighted group: a port in each byte, repeated by weight, first slot lowest. So a
// route changes in one write, and the controller can predict each choice. An action selector offers neither,
// because its order of members depends on the handles that BMv2 happened to give them.

typedef bit<2048> slots_t;

const bit<32> HASH_MULTIPLIER = 0x2C1B3C6D;
// Longer than the difference in delay between two paths that are not overloaded, at a lab's speeds.
const bit<48> FLOWLET_GAP_US = 50000;

control Route(in headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<48>>(FLOW_CELLS) last_seen_us;
    register<bit<32>>(FLOW_CELLS) turns;

    bit<32> flow_hash = meta.hash_seed;
    slots_t members = 0;
    bit<9> member_count = 0;
    bit<6> route_length = 0;
    bit<1> protected = 0;

    // The compiler would fold several of these in one action into a single expression of 600 operations.
    action mix(in bit<32> word) {
        flow_hash = (flow_hash ^ word) * HASH_MULTIPLIER;
        flow_hash = flow_hash ^ (flow_hash >> 15);
    }

    action choose() {
        bit<8> n;
        hash(n, HashAlgorithm.identity, 8w0, {flow_hash}, member_count);
        // The compiler takes a shift of at most 255 bits, so n bytes are eight shifts of n bits.
        std.egress_spec = (bit<9>) (port_t) (members >> n >> n >> n >> n >> n >> n >> n >> n);
    }

    action forward(slots_t slots, bit<9> slot_count, bit<6> length, bit<1> has_backups) {
        members = slots;
        member_count = slot_count;
        route_length = length;
        protected = has_backups;
    }

    action unreachable() {
        meta.drop = NO_ROUTE;
    }

    table rules {
        key = {
            meta.label: exact @name("label");
            hdr.ipv4.destination: lpm @name("destination");
        }
        actions = { forward; unreachable; }
        const default_action = unreachable;
        size = ROUTES;
    }

    action port_up() {}

    action port_down() {}

    // Each port has a group of two. The first member watches the port, and is chosen for as long as it is up.
    // The second is unwatched, because BMv2 divides by zero if a group has no live member.
    action_selector(HashAlgorithm.identity, 2 * PORTS, 1) watchers;

    table liveness {
        key = {
            std.egress_spec: exact @name("port");
            meta.drop: selector;
        }
        actions = { port_up; port_down; @defaultonly NoAction; }
        implementation = watchers;
        size = PORTS;
    }

    action detour(label_t label, slots_t slots, bit<9> slot_count) {
        members = slots;
        member_count = slot_count;
        meta.label = label;
    }

    action link_down() {
        meta.drop = LINK_DOWN;
    }

    // The route's length keeps a packet from taking the backup of a shorter route that also covers it.
    table backups {
        key = {
            meta.label: exact @name("label");
            hdr.ipv4.destination: lpm @name("destination");
            route_length: exact @name("length");
            std.egress_spec: exact @name("port");
        }
        actions = { detour; @defaultonly link_down; }
        const default_action = link_down;
        size = BACKUPS;
    }

    apply {
        rules.apply();
        if (member_count <= 1 && protected == 0) {
            std.egress_spec = (bit<9>) (port_t) members;
        } else {
            // `controller/model/hashing.py` computes the same value, and says why it is not a CRC.
            mix(hdr.ipv4.source);
            mix(hdr.ipv4.destination);
            mix(meta.source_port ++ meta.destination_port);
            mix(hdr.ipv4.protocol ++ meta.queue_pair);
            flow_hash = (flow_hash * HASH_MULTIPLIER) >> 16;
            if (meta.balancing == BY_PACKET || meta.balancing == BY_FLOWLET) {
                bit<32> cell = flow_hash & (FLOW_CELLS - 1);
                bit<32> turn;
                bit<48> before_us;
                turns.read(turn, cell);
                last_seen_us.read(before_us, cell);
                // Taking the slots in turn splits a flow by weight exactly, where a random choice only tends to.
                if (meta.balancing == BY_PACKET || std.ingress_global_timestamp - before_us > FLOWLET_GAP_US) {
                    turn = turn + 1;
                }
                turns.write(cell, turn);
                last_seen_us.write(cell, std.ingress_global_timestamp);
                flow_hash = flow_hash + turn;
            }
            choose();
            if (protected == 1) {
                switch (liveness.apply().action_run) {
                    port_down: {
                        if (backups.apply().hit) {
                            choose();
                        }
                    }
                }
            }
        }
    }
}
