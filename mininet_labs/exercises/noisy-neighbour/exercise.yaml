number: 1
title: A guarantee against a noisy neighbour
switches: [ovs, bmv2]
