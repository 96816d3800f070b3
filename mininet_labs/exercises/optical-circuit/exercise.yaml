number: 5
title: An optical circuit on demand
switches: [ovs, bmv2]
