"""Patient-level DP-SGD."""
