groups:
  - name: weft
    rules:
      - alert: WeftHasNoLeader
        expr: absent(weft_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No controller leads. Forwarding goes on, but nothing starts, ends or is repaired."}
      - alert: WeftIntentStarved
        expr: weft_intents_starved > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} intents are held below their promise, or have lost a rank. See `weft top`."}
      - alert: WeftIntentDegraded
        expr: weft_intents{state="DEGRADED"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} intents hold less than they booked. See `weft health`."}
      - alert: WeftSwitchOutOfSync
        expr: weft_switches{condition!="in_sync"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} switches are {{ $labels.condition }}. See `weft status`."}
      - alert: WeftLinkDown
        expr: weft_links_out{cause="down"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} links are down. See `weft health`."}
      - alert: WeftMonitoringIsStale
        expr: weft_switches_stale > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Weft has no fresh link state for {{ $value }} switches. See `weft health`."}
      - alert: WeftGreyFailure
        expr: weft_alerts > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.kind }} was detected. See `weft alerts`."}
      - alert: WeftRulesKeepDrifting
        expr: increase(weft_drift_repaired_total[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: "Something other than Weft keeps changing the switches' rules."}
