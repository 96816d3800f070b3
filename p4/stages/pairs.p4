// Counts a sender's bytes by destination, with no entry from the controller.
//
// A pair may use either of two cells among its port's. Each byte buys it a little more time there, up to a
// bound, and a newcomer takes a cell whose time is up. So a slow pair of full frames outlasts any chatter, and
// a pair that has ended soon makes way. Thrift reads 63 bits of a cell, so the key is in two registers.
register<bit<48>>(PAIR_CELLS) pair_senders;
register<bit<32>>(PAIR_CELLS) pair_addresses;
register<bit<63>>(PAIR_CELLS) pair_bytes;

const bit<48> PAIR_HOLD_US = 500000;
// A byte buys 256 µs.
const bit<8> PAIR_HOLD_SHIFT = 8;

control Pairs(in headers_t hdr, in metadata_t meta, in standard_metadata_t std) {
    register<bit<48>>(PAIR_CELLS) held_until_us;

    bit<48> sender = meta.tag ++ (port_t) std.ingress_port;
    bit<32> cell = 0;
    bool found = false;

    action look(in bit<32> candidate) {
        bit<48> its_sender;
        bit<32> its_address;
        cell = candidate;
        pair_senders.read(its_sender, cell);
        pair_addresses.read(its_address, cell);
        found = its_sender == sender && its_address == hdr.ipv4.destination;
    }

    apply {
        bit<48> now_us = std.ingress_global_timestamp;
        bit<48> until_us;
        bit<63> total;
        bit<32> mixed = (hdr.ipv4.destination ^ (bit<32>) meta.tag) * HASH_MULTIPLIER;
        mixed = (mixed ^ (mixed >> 15)) * HASH_MULTIPLIER;
        bit<32> first = (bit<32>) (std.ingress_port[4:0] ++ 1w0 ++ mixed[31:26]);

        look(first);
        if (!found) {
            look((bit<32>) (std.ingress_port[4:0] ++ 1w1 ++ mixed[25:20]));
        }
        held_until_us.read(until_us, cell);
        if (found) {
            pair_bytes.read(total, cell);
        } else {
            bit<48> first_until_us;
            held_until_us.read(first_until_us, first);
            if (first_until_us <= until_us) {
                cell = first;
                until_us = first_until_us;
            }
            if (until_us > now_us) {
                return;
            }
            total = 0;
            pair_bytes.write(cell, 0);
            pair_senders.write(cell, sender);
            pair_addresses.write(cell, hdr.ipv4.destination);
        }
        pair_bytes.write(cell, total + (bit<63>) std.packet_length);
        bit<48> hold_us = (until_us |-| now_us) + ((bit<48>) std.packet_length << PAIR_HOLD_SHIFT);
        held_until_us.write(cell, now_us + (hold_us < PAIR_HOLD_US ? hold_us : PAIR_HOLD_US));
    }
}
