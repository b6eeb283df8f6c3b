"""What the tests share: ops with a rule of one's choice, and reports that are not raised."""

import tinygrad_lc as tg


def planted(forward, rule, **options):
    @tg.op(**options)
    def faulty(x):
        return forward(x)

    faulty.backward("x")(rule)
    return faulty


def check(*args, **options):
    return tg.gradcheck(*args, raises=False, **options)
