"""Paths and splits for one piece of traffic, given what is free. It knows nothing of other bookings."""
