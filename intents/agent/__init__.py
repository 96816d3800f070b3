"""`weft-agent`, which does on a host what Weft's own switches do at a leaf's host ports."""
