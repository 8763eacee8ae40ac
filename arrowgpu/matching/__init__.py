"""What is made of exact hits: duplicates, one-to-one pairs, fused rankings and neighbour features."""
