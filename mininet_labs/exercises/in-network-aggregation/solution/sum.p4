// Sums each chunk in a slot, and forwards the sum once every worker's values are in it.

const bit<32> SLOTS = 8;

control Sum(inout chunk_t chunk, out bool forward) {
    register<bit<64>>(SLOTS) numbers;
    register<bit<32>>(SLOTS) contributors;
    register<values_t>(SLOTS) sums;

    apply {
        bit<32> slot = (bit<32>) chunk.number & (SLOTS - 1);
        bit<64> number;
        bit<32> workers;
        values_t sum;
        numbers.read(number, slot);
        contributors.read(workers, slot);
        sums.read(sum, slot);

        if (chunk.number < number) {
            // This worker missed an answer. The server has the sum, and will send it again.
            forward = true;
            return;
        }
        if (chunk.number > number) {
            // A worker reuses a slot only after its answer came, so the server has the old sum.
            workers = 0;
            sum = 0;
        }
        if (workers & chunk.workers == 0) {
            workers = workers | chunk.workers;
            sum = sum + chunk.values;
        }
        // The slot is kept, so that any retransmission sends the sum again in case it was lost.
        forward = workers == chunk.everyone;
        chunk.workers = workers;
        chunk.values = sum;

        numbers.write(slot, chunk.number);
        contributors.write(slot, workers);
        sums.write(slot, sum);
    }
}
