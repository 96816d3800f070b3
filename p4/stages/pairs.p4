// Counts a sender's bytes by destination, with no entry from the controller.
//
// A pair may use either of two cells among its port's. Each frame holds the cell for a time that follows its
// length, and a newcomer takes a cell whose time is up. So a slow pair of full frames outlasts any chatter, and
// a pair that has ended soon makes way. Thrift reads 63 bits of a cell, so the key is in two registers.
register<bit<48>>(PAIR_CELLS) pair_senders;
register<bit<32>>(PAIR_CELLS) pair_addresses;
register<bit<63>>(PAIR_CELLS) pair_bytes;

// A byte is worth 256 µs.
const bit<8> PAIR_HOLD_SHIFT = 8;
// Each port of a bank has this many cells for first choices, and as many again for second ones.
const bit<32> PAIR_CHOICES = PAIR_CELLS / 64;

control Pairs(in headers_t hdr, in metadata_t meta, in standard_metadata_t std) {
    register<bit<48>>(PAIR_CELLS) held_until_us;

    apply {
        bit<48> sender = meta.tag ++ (port_t) std.ingress_port;
        bit<32> base = (bit<32>) std.ingress_port[4:0] * (2 * PAIR_CHOICES);
        bit<32> cell;
        bit<48> its_sender;
        bit<32> its_address;
        bit<48> until_us;
        bit<63> total;

        hash(cell, HashAlgorithm.crc32, base, {hdr.ipv4.destination, meta.tag}, PAIR_CHOICES);
        pair_senders.read(its_sender, cell);
        pair_addresses.read(its_address, cell);
        if (its_sender != sender || its_address != hdr.ipv4.destination) {
            bit<32> first = cell;
            // With a prime modulus, pairs that share a first choice seldom share the second.
            hash(cell, HashAlgorithm.crc32, base + PAIR_CHOICES, {hdr.ipv4.destination, meta.tag}, 32w61);
            pair_senders.read(its_sender, cell);
            pair_addresses.read(its_address, cell);
            if (its_sender != sender || its_address != hdr.ipv4.destination) {
                bit<48> first_until_us;
                held_until_us.read(first_until_us, first);
                held_until_us.read(until_us, cell);
                if (first_until_us <= until_us) {
                    cell = first;
                    until_us = first_until_us;
                }
                if (until_us > std.ingress_global_timestamp) {
                    return;
                }
                pair_bytes.write(cell, 0);
                pair_senders.write(cell, sender);
                pair_addresses.write(cell, hdr.ipv4.destination);
            }
        }
        pair_bytes.read(total, cell);
        pair_bytes.write(cell, total + (bit<63>) std.packet_length);
        held_until_us.read(until_us, cell);
        bit<48> new_until_us = std.ingress_global_timestamp + ((bit<48>) std.packet_length << PAIR_HOLD_SHIFT);
        if (new_until_us > until_us) {
            held_until_us.write(cell, new_until_us);
        }
    }
}
