"""tools/soak."""
