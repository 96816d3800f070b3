"""Steers routers that run their own BGP, by announcing more specific routes to them."""
