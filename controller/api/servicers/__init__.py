"""One module for each service in the `weft.v1` package. Each names its class as SERVICER."""
