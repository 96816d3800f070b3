number: 3
title: Find the congested hop with INT
switches: [bmv2]
