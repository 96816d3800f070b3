// Weft's switch, for BMv2's v1model. Every switch runs it, whatever its tier. See docs/pipeline.md.

#include "pipeline.p4"

V1Switch(WeftParser(), WeftVerify(), WeftIngress(), WeftEgress(), WeftChecksum(), WeftDeparser()) main;
