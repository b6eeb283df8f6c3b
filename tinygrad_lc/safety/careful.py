from tinygrad_lc.engine.walk import backpropagate

__all__ = ["backpropagate"]
