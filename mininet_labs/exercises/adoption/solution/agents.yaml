agents: gpu[1-4],backup[1-2]
