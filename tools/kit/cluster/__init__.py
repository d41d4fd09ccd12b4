"""tools/cluster, and the parts of it that tools/bench uses too."""
