from tinygrad_lc.engine.walk import Sparse, dense

__all__ = ["Sparse", "dense"]
