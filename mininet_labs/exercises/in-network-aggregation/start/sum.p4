// Sums each chunk in a slot, and forwards one packet when all four workers have sent theirs.
//
// It is right only if every packet arrives exactly once. Make it right under loss: see README.md.

const bit<32> SLOTS = 8;

control Sum(inout chunk_t chunk, out bool forward) {
    register<bit<8>>(SLOTS) arrivals;
    register<values_t>(SLOTS) sums;

    apply {
        bit<32> slot = (bit<32>) chunk.number & (SLOTS - 1);
        bit<8> arrived;
        values_t sum;
        arrivals.read(arrived, slot);
        sums.read(sum, slot);

        arrived = arrived + 1;
        sum = sum + chunk.values;
        forward = arrived == 4;
        if (forward) {
            chunk.workers = chunk.everyone;
            chunk.values = sum;
            arrived = 0;
            sum = 0;
        }

        arrivals.write(slot, arrived);
        sums.write(slot, sum);
    }
}
