from tinygrad_lc.engine.op import pick, results_of

__all__ = ["pick", "results_of"]
