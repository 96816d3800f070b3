kmin_packets: 4
kmax_packets: 32
pmax_percent: 50
