"""Reads port counters, link state and LLDP neighbours from the Prometheus that a site already runs."""
