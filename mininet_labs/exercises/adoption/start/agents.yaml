# The hosts that run weft-agent. Somebody installed it on the job's hosts, and the job is still slow.
agents: gpu[1-4]
