"""What tools/bench, tools/cluster and tools/demo share."""
