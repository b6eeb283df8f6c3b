"""What makes a tensor act as an ndarray."""
