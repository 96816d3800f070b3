number: 2
title: ECMP collisions in a ring, and pinning
switches: [ovs, bmv2]
