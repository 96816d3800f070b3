number: 9
title: A real all-reduce, as fast as it is alone
switches: [ovs, bmv2]
