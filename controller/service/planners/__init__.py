"""Plans in other processes, each on a snapshot, so that nobody waits for somebody else's question.

call ─► turns ─► worker ─► plan ─► writer: still fits? ─► commit
                   ▲ fork
commits ──────► nursery
"""
