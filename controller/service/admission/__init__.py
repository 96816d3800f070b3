"""Books what the admission policy plans, and follows an intent's leases and claims to more room."""
