"""What tools/bench, tools/cluster, tools/scale and tools/demo share."""
