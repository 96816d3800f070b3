"""An optical switch for labs: a process that serves Polatis RESTCONF and re-patches Mininet's links."""
