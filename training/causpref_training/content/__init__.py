"""What items' words and features say beyond the graph: similar items, and where a new item belongs."""
