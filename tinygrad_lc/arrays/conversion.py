from tinygrad_lc.engine.tensor import LostGradientError, read_only, real_array

__all__ = ["LostGradientError", "read_only", "real_array"]
