"""Loop IR for fused groups, shaped for a GPU."""
