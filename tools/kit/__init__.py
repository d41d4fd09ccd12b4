"""What tools/bench and tools/demo share."""
