"""Decides what fits and on which paths. Pure: no sockets, SQL or clock."""
