"""Prints the link at which the job's packets have waited longest in the last three seconds."""

from intents import Client

with Client() as weft:
    hops = weft.telemetry.report("job", last_us=3_000_000).hops

# Each hop has a link, and the samples, mean_ns, peak_ns and peak_depth_packets that packets recorded there.
print(max(hops, key=lambda hop: hop.mean_ns).link if hops else "no packet carried telemetry")
