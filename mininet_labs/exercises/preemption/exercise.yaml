number: 7
title: Two tenants, priority and preemption
switches: [ovs, bmv2]
