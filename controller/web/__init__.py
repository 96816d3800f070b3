"""The dashboard and the Prometheus metrics. They only read, and take the same tokens as the API."""
