"""The matrix of sizes, states and clients. docs/speed.md gives its method."""
