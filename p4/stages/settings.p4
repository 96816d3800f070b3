// What sets this switch apart from the others.

control Settings(in headers_t hdr, inout metadata_t meta) {
    // A switch with no prefix of its own has a `local_mask` of 0 and a `local_address` of 1, which nothing matches.
    action configure(bit<32> node, bit<32> hash_seed, bit<32> sample_every,
                     bit<32> local_address, bit<32> local_mask) {
        meta.local = hdr.ipv4.destination & local_mask == local_address;
        meta.node = node;
        meta.hash_seed = hash_seed;
        meta.sample_every = sample_every;
    }

    // The key is always true. Unlike a default action, an entry can be absent and can be deleted.
    table rules {
        key = { hdr.ipv4.isValid(): exact @name("ipv4"); }
        actions = { configure; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 1;
    }

    apply {
        rules.apply();
    }
}
