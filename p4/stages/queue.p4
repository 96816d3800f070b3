// Queues a packet by class, marks it by the queue's depth, and notices microbursts.
//
// BMv2 drops from a full queue in silence, so ingress drops first, where it can count. It learns each depth
// from this register, which ingress raises and egress sets to the truth: an error lasts for one packet.
register<bit<19>>(QUEUES) queue_depths;

// BMv2's own depth, which the control queue and a port with no rule keep.
const bit<19> DEFAULT_DEPTH_PACKETS = 64;
// A burst begins when a packet leaves this many behind it, and ends when one leaves none.
const bit<19> BURST_PACKETS = 16;

control Enqueue(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(QUEUES, CounterType.packets) dropped;
    bit<19> limit = DEFAULT_DEPTH_PACKETS;

    // Queue rates are set over Thrift, which cannot read them back, so the first three are their record.
    action limit_to(bit<64> speed_bps, bit<64> booked_bps, bit<64> secondary_bps,
                    bit<19> best_effort_packets, bit<19> booked_packets, bit<19> secondary_packets) {
        limit = meta.class == BEST_EFFORT ? best_effort_packets
            : (meta.class == BOOKED ? booked_packets : (meta.class == SECONDARY ? secondary_packets : limit));
    }

    table rules {
        key = { std.egress_spec: exact @name("port"); }
        actions = { limit_to; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    action choose_queue() {
        // A queue's rate is in packets, so ACKs among data would take a third of it. They use the queue
        // next to their class's: 1, 2 or 5. They carry no data, so none is reordered.
        std.priority = meta.class ^ (bit<3>) meta.bare_ack;
        meta.queue = (bit<32>) (std.egress_spec ++ std.priority);
        hdr.ipv4.dscp = meta.class == BOOKED ? 6w26
            : (meta.class == SECONDARY ? 6w34 : (meta.class == CONTROL ? 6w48 : 6w0));
    }

    // BMv2 holds a register's lock for the length of an action.
    action admit() {
        queue_depths.read(meta.depth, meta.queue);
        queue_depths.write(meta.queue, meta.depth + 1);
    }

    apply {
        rules.apply();
        choose_queue();
        queue_depths.read(meta.depth, meta.queue);
        if (meta.depth >= limit) {
            meta.drop = QUEUE_FULL;
        } else if (hdr.job.isValid() && hdr.job.retransmission == 1 && meta.depth >= limit >> 1) {
            meta.drop = RETRANSMISSION_SHED;
        }
        if (meta.drop != KEEP) {
            dropped.count(meta.queue);
        } else {
            admit();
            if (!meta.to_host) {
                hdr.ethernet.destination_kind = LABEL_MAC;
                hdr.ethernet.label = meta.label;
                hdr.ethernet.source_kind = meta.balancing;
                hdr.ethernet.tag = meta.tag;
            }
        }
    }
}

control Dequeue(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    counter(QUEUES, CounterType.packets_and_bytes) sent;
    counter(QUEUES, CounterType.packets) marked;
    // Zero outside a burst. One thread serves each port, so these need no lock.
    register<bit<19>>(QUEUES) burst_peaks;
    register<bit<32>>(QUEUES) burst_starts_us;
    bool mark = false;

    action follow(bit<19> kmin, bit<19> kmax, bit<8> pmax_percent) {
        bit<32> draw;
        random(draw, 0, (100 * (bit<32>) (kmax - kmin)) |-| 1);
        mark = std.deq_qdepth > kmax
            || draw < (bit<32>) pmax_percent * (bit<32>) (std.deq_qdepth |-| kmin);
    }

    table curves {
        key = {
            std.egress_port: exact @name("port");
            meta.class: exact @name("class");
        }
        actions = { follow; @defaultonly NoAction; }
        const default_action = NoAction;
        size = QUEUES;
    }

    apply {
        bit<19> peak;
        sent.count(meta.queue);
        queue_depths.write(meta.queue, std.deq_qdepth);
        burst_peaks.read(peak, meta.queue);
        if (!hdr.ipv4.isValid() || meta.bare_ack == 1) {
            return;
        }

        if (hdr.ipv4.ecn != ECN_INCAPABLE && hdr.ipv4.ecn != ECN_MARKED) {
            curves.apply();
            if (mark || (meta.near_share && hdr.bth.isValid())) {
                hdr.ipv4.ecn = ECN_MARKED;
                marked.count(meta.queue);
            }
        }

        if (std.deq_qdepth >= BURST_PACKETS && std.deq_qdepth > peak) {
            burst_peaks.write(meta.queue, std.deq_qdepth);
            if (peak == 0) {
                burst_starts_us.write(meta.queue, (bit<32>) std.egress_global_timestamp);
            }
        } else if (peak != 0 && std.deq_qdepth == 0) {
            bit<32> start_us;
            burst_starts_us.read(start_us, meta.queue);
            burst_peaks.write(meta.queue, 0);
            meta.burst_peak = peak;
            meta.burst_duration_us = (bit<32>) std.egress_global_timestamp - start_us;
        }
    }
}
