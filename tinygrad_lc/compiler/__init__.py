"""`tg.compile`: a function or a training step, turned into machine code or straight-line NumPy.

compiled.py   the callable and its cache
entries.py    makes one program, by the steps below
mirror.py     makes a twin, a stand-in that is safe to run, of all that the function reaches: code
              (functions.py), objects (objects.py), and what a step may change (state.py)
matrices.py   the twin of one of SciPy's sparse matrices
purity.py     says what is refused
reads.py      the lines that fetch and check the same things on each call, with survey.py
trace.py      runs the twins on tracers (tracers.py), which record a program (program.py)
scanning.py   keeps a tg.scan as one op with its rule, from a step that bodies.py traces once and
              loop_effects.py watches
simplify.py   drops dead code and shares common terms
emitter.py    writes terms as Python code, for the two below
source.py     writes the program out for people, with the names that names.py found
backends.py   makes kernels of it (native/), or else swaps calls for quicker ones (tune.py)
runner.py     writes the result out to be run
"""

from tinygrad_lc.compiler.compiled import Compiled, compile
from tinygrad_lc.compiler.program import CompileError

__all__ = ["CompileError", "Compiled", "compile"]
