"""The matrix of sizes, states and clients. docs/reference/speed.md gives its method."""
