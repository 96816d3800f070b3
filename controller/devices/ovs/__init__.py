"""The Open vSwitch driver: OpenFlow 1.3 for the tables, and Linux traffic control for the queues."""
