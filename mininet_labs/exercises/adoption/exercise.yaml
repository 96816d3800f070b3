number: 10
title: Shadow, steer and enforce
switches: [frr]
