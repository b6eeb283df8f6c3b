"""`tg.compile`: a pure function, turned into machine code or straight-line NumPy.

compiled.py   the callable and its cache. It runs the steps below, in this order
purity.py     copies the function, and refuses it if it reads anything that can change
trace.py      runs the copy on tracers (tracers.py), which record a program (program.py)
simplify.py   drops dead code and shares common terms.
emitter.py    writes terms as Python code, for the two below
source.py     writes the program out for people, with the names that names.py found
backends.py   makes kernels of it (native/), or else swaps calls for quicker ones (tune.py)
runner.py     writes the result out to be run
"""

from tinygrad_lc.compiler.compiled import Compiled, compile
from tinygrad_lc.compiler.program import CompileError

__all__ = ["CompileError", "Compiled", "compile"]
