"""Routing where switches forward by destination alone, or where Weft chooses nothing. Start at `steerer`."""
