number: 8
title: In-network aggregation
switches: [bmv2]
program: aggregation.p4
