from functools import partial

import autograd
import autograd.numpy as anp
import workloads


def eager(work):
    if work.kind not in workloads.LOSSES:
        return None
    value_and_grad = autograd.value_and_grad(partial(workloads.LOSSES[work.kind], anp))
    optimizer = work.trains and workloads.AdamInPlace(work.params)

    def step():
        gradients = value_and_grad(work.params, *work.data)[1]
        if optimizer:
            optimizer.step(gradients)
        return gradients

    return step
