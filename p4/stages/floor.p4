// Keeps each intent, and the control share, to what the outgoing port owes it. The rest goes on as best effort.

control Floor(inout metadata_t meta, in standard_metadata_t std) {
    Share(FLOORS + PORTS) share;

    apply {
        colour_t colour;
        tag_t owner = meta.class == BOOKED ? meta.tag >> STREAM_BITS : CONTROL_SHARE_OWNER;
        share.apply(meta, owner, std.egress_spec, colour);
        meta.class = colour == RED ? BEST_EFFORT : meta.class;
    }
}
