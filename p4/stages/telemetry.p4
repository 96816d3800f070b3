// INT-MD 2.1 and Telemetry Report 2.0.
//
// The first leaf inserts the INT headers, each switch but the last adds its hop, and the last removes them and
// reports the path. A switch that drops such a packet reports the path so far. TCP and UDP checksums are left
// alone: nothing in between checks them, and they are right again once the headers are gone.

const bit<8> INT_TYPE_MD = 0x10;
const bit<8> INT_HOP_WORDS = 4;
// Node; ports; hop latency; queue and depth. A report has the node in its group header instead.
const bit<16> INT_INSTRUCTIONS = 0xF000;
const bit<16> REPORT_METADATA = 0x7000;
const bit<16> REPORT_DROP_METADATA = 0x0001;
// Weft's own metadata: tag; label; queue pair; job header; burst.
const bit<16> REPORT_DOMAIN = 0x5746;
const bit<16> REPORT_DOMAIN_METADATA = 0xF800;
const bit<8> REPORT_METADATA_WORDS = 12;
const bit<4> REPORT_TYPE_INT = 1;
const bit<4> REPORT_INNER_IPV4 = 4;

// These take fields, because BMv2 would copy a whole header into an argument and back.
void grow(inout bit<16> ipv4_length, inout bit<16> udp_length, in bit<16> bytes) {
    ipv4_length = ipv4_length + bytes;
    udp_length = udp_length + bytes;
}

bit<16> int_size(in bit<8> words) {
    return 4 + (bit<16>) words * 4;
}

control Telemetry(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    // Reports are numbered before they queue, so that the collector sees a gap for each one that is lost.
    // Ports that are equal modulo 64 share a sequence, and also an egress thread, which keeps it in order.
    register<bit<22>>(64) sequences;

    bit<32> latency_us = (bit<32>) (std.egress_global_timestamp - std.ingress_global_timestamp);

    action send_report() {
        bit<6> hardware_id = std.egress_port[5:0];
        bit<22> sequence;
        sequences.read(sequence, (bit<32>) hardware_id);
        sequences.write((bit<32>) hardware_id, sequence + 1);
        hdr.kept_report = {
            version = 2,
            hardware_id = hardware_id,
            sequence = sequence,
            node = meta.node,
            report_type = REPORT_TYPE_INT,
            inner_type = REPORT_INNER_IPV4,
            words = 0,
            metadata_words = REPORT_METADATA_WORDS,
            dropped = 0,
            congested = (bit<1>) (meta.burst_peak != 0),
            tracked = (bit<1>) (meta.sampled && (meta.to_host || meta.drop != KEEP)),
            intermediate_and_reserved = 0,
            metadata_bits = REPORT_METADATA,
            domain = REPORT_DOMAIN,
            domain_bits = REPORT_DOMAIN_METADATA,
            domain_status = 0,
            ingress_port = (bit<16>) std.ingress_port,
            egress_port = (bit<16>) std.egress_port,
            latency_us = latency_us,
            queue = (bit<8>) meta.account,
            depth_packets = (bit<24>) meta.depth
        };
        hdr.kept_stream = {
            tag = (bit<64>) meta.tag,
            label = (bit<64>) meta.label,
            queue_pair = (bit<32>) meta.queue_pair,
            job = 0,
            burst_peak_packets = (bit<32>) meta.burst_peak,
            burst_duration_us = meta.burst_duration_us
        };
        clone(CloneType.E2E, REPORT_SESSION);
    }

    action describe_drop() {
        hdr.kept_report.dropped = 1;
        hdr.kept_report.metadata_words = REPORT_METADATA_WORDS + 1;
        hdr.kept_report.metadata_bits = REPORT_METADATA | REPORT_DROP_METADATA;
        hdr.kept_report.egress_port = (bit<16>) meta.intended_port;
        hdr.kept_drop = {(bit<8>) meta.account, meta.drop, 0};
    }

    action start() {
        hdr.int_md = {
            type_and_next_protocol = INT_TYPE_MD,
            words = INT_MD_WORDS,
            original_dscp = (bit<16>) hdr.ipv4.dscp << 2,
            version = 2,
            discard = 0,
            hops_exceeded = 0,
            mtu_exceeded_and_reserved = 0,
            hop_words = (bit<5>) INT_HOP_WORDS,
            remaining_hops = INT_MAX_HOPS,
            instructions = INT_INSTRUCTIONS,
            domain_specific = 0
        };
        grow(hdr.ipv4.length, hdr.udp.length, INT_HEADER_BYTES);
    }

    action add_hop() {
        hdr.int_hop = {
            meta.node, (bit<16>) std.ingress_port, (bit<16>) std.egress_port, latency_us,
            (bit<8>) meta.account, (bit<24>) meta.depth
        };
        hdr.int_md.words = hdr.int_md.words + INT_HOP_WORDS;
        hdr.int_md.remaining_hops = hdr.int_md.remaining_hops - 1;
        grow(hdr.ipv4.length, hdr.udp.length, (bit<16>) INT_HOP_WORDS * 4);
    }

    action finish() {
        hdr.kept_int_md = hdr.int_md;
        hdr.kept_int_stack = hdr.int_stack;
        grow(hdr.ipv4.length, hdr.udp.length, -int_size(hdr.int_md.words));
        hdr.int_md.setInvalid();
        hdr.int_stack.setInvalid();
    }

    apply {
        if (meta.to_host || meta.burst_peak != 0 || meta.drop != KEEP) {
            send_report();
            if (hdr.job.isValid()) {
                hdr.kept_stream.job = hdr.job.job ++ hdr.job.priority ++ hdr.job.stage ++ hdr.job.reserved
                    ++ hdr.job.retransmission ++ hdr.job.version;
            }
        }
        if (meta.drop != KEEP) {
            describe_drop();
        }
        if (meta.to_host || meta.drop != KEEP) {
            if (hdr.int_md.isValid()) {
                finish();
            }
        } else if (meta.sampled) {
            if (!hdr.int_md.isValid()) {
                start();
            }
            hdr.ipv4.dscp = hdr.ipv4.dscp | DSCP_INT;
            if (hdr.int_md.remaining_hops == 0) {
                hdr.int_md.hops_exceeded = 1;
            } else {
                add_hop();
            }
        }
    }
}

// Turns the copy of a packet into a report: its headers up to the end of the INT stack, and no payload.
control Report(inout headers_t hdr) {
    apply {
        if (hdr.kept_int_md.isValid()) {
            hdr.int_md = hdr.kept_int_md;
            hdr.int_stack = hdr.kept_int_stack;
            hdr.ipv4.dscp = hdr.ipv4.dscp | DSCP_INT;
            grow(hdr.ipv4.length, hdr.udp.length, int_size(hdr.int_md.words));
        } else {
            // A burst ended on this packet. If it is sampled too, its path is for the last leaf to report.
            hdr.ipv4.dscp = hdr.ipv4.dscp & ~DSCP_INT;
            if (hdr.int_md.isValid()) {
                grow(hdr.ipv4.length, hdr.udp.length, -int_size(hdr.int_md.words));
            }
        }
        hdr.packet_in = {REPORT, 0};
        hdr.report = hdr.kept_report;
        hdr.report_drop = hdr.kept_drop;
        hdr.report_stream = hdr.kept_stream;
        hdr.ethernet.setInvalid();

        // After the report's first word come two more, the metadata, and five of IPv4.
        bit<8> words = 2 + hdr.report.metadata_words + 5;
        if (!hdr.ipv4_options.isValid()) {
            words = words + (hdr.tcp.isValid() ? 8w5 : (hdr.udp.isValid() ? 8w2 : 8w0));
        }
        if (hdr.kept_int_md.isValid()) {
            words = words + 1 + hdr.int_md.words;
        }
        hdr.report.words = words;
        // Before those come the packet-in header, the group header and that first word.
        truncate(2 + 8 + 4 + (bit<32>) words * 4);
    }
}
