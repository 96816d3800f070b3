// Weft's pipeline with one more stage in front, which sums gradient chunks. That stage is in sum.p4.

#include "pipeline.p4"

const bit<16> UDP_PORT_CHUNK = 4793;

// 64 values of 32 bits. Each is below 2**24, so adding them as one wide number carries nothing between them.
typedef bit<2048> values_t;

header chunk_t {
    bit<64> number;
    // One bit for each worker: those whose values are in this packet, and those that take part.
    bit<32> workers;
    bit<32> everyone;
    values_t values;
}

#include "sum.p4"

struct all_headers_t {
    headers_t weft;
    chunk_t chunk;
}

parser AggregationParser(packet_in packet, out all_headers_t hdr, inout metadata_t meta,
                         inout standard_metadata_t std) {
    WeftParser() weft;

    // Only a host sends to the gateway's MAC, so only the workers' own leaf sums.
    state start {
        weft.apply(packet, hdr.weft, meta, std);
        transition select(meta.destination_port, hdr.weft.ipv4.protocol, hdr.weft.ethernet.destination_kind) {
            (UDP_PORT_CHUNK, PROTOCOL_UDP, GATEWAY_MAC[47:40]): chunk;
            default: accept;
        }
    }

    state chunk {
        packet.extract(hdr.chunk);
        transition accept;
    }
}

control AggregationIngress(inout all_headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    Sum() sum;
    WeftIngress() weft;

    apply {
        bool forward = true;
        if (hdr.chunk.isValid()) {
            sum.apply(hdr.chunk, forward);
            // The payload may have changed. In UDP, zero means that there is no checksum.
            hdr.weft.udp.checksum = 0;
        }
        if (forward) {
            weft.apply(hdr.weft, meta, std);
        } else {
            mark_to_drop(std);
        }
    }
}

control AggregationEgress(inout all_headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    WeftEgress() weft;
    apply {
        weft.apply(hdr.weft, meta, std);
    }
}

control AggregationVerify(inout all_headers_t hdr, inout metadata_t meta) {
    apply {}
}

control AggregationChecksum(inout all_headers_t hdr, inout metadata_t meta) {
    WeftChecksum() weft;
    apply {
        weft.apply(hdr.weft, meta);
    }
}

control AggregationDeparser(packet_out packet, in all_headers_t hdr) {
    WeftDeparser() weft;
    apply {
        weft.apply(packet, hdr.weft);
        packet.emit(hdr.chunk);
    }
}

V1Switch(AggregationParser(), AggregationVerify(), AggregationIngress(), AggregationEgress(),
         AggregationChecksum(), AggregationDeparser()) main;
