# The queue toward gpu5 holds 64 packets. Marking rises from nothing at kmin to pmax at kmax, and is certain above.
kmin_packets: 60
kmax_packets: 64
pmax_percent: 1
