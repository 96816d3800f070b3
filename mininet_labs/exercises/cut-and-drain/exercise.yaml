number: 6
title: Cut a link, then drain a spine
switches: [ovs, bmv2]
