kmin_packets: 6
kmax_packets: 40
pmax_percent: 20
