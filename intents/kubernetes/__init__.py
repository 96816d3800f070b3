"""The operator for FabricIntent resources. docs/kubernetes.md is the manual; no name here is public."""
