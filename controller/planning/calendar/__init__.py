"""What is booked at each instant: links, table space, packets and optical ports."""
