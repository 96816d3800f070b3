number: 4
title: Incast and ECN
switches: [bmv2]
