"""Sends UDP to a host as fast as the NIC takes it, whatever is lost, in enough flows to cover every spine.

python3 flood.py HOST SECONDS
"""

import socket
import sys
import time

address, end = socket.gethostbyname(sys.argv[1]), time.monotonic() + float(sys.argv[2])
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
    # With a buffer smaller than the NIC's queue, sending waits for the NIC.
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 * 1024)
    print("flooding", flush=True)
    while time.monotonic() < end:
        for port in range(9000, 9128):
            sender.sendto(bytes(1472), (address, port))
