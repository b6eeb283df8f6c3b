"""Functions from a function to another: `grad` and its kin, `vmap` and `scan`.

run.py          one recorded call, which all the derivatives are taken from. Start here
derivatives.py  `grad`, `value_and_grad`, `vjp`, `jvp` and `hvp`
jacobians.py    `jacobian` and `hessian`
tangents.py     the sweep forwards that serves `jvp`
cutoffs.py      refuses a gradient that is 0 only because the graph was cut
argnums.py      what `argnums=` means
modules.py      modules as arguments, and `tree_map`
replacing.py    calls a function while its parameters stand for other tensors
vectors.py      `flatten`: nested arrays as one vector, and back

mapping.py      `vmap`, and the loop that it falls back on
batched.py      the stand-in that acts as one sample and holds them all
batcher.py      the interpreter that runs each op once for all the samples
draws.py        notices random numbers, which the samples must not share

scan.py         `scan`
mapped_scan.py  a compiled scan inside `vmap`
"""
