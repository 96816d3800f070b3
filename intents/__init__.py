"""What a job asks of the network, and the client that asks it."""
