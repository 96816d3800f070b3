"""Keeps guarantees through failures and maintenance, or says at once that it could not.

port status ─┐
probes ──────┼─► Faults ─┬─► best effort is rerouted, at once and without the database
connections ─┘           └─► stored with the drains ─► causes ─► the planner's outages ─► repair
"""
