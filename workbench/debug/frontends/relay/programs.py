"""Random Relay programs to fuzz with."""

from random import Random

from workbench.analysis import infer_types
from workbench.ir import Expr, IRModule, Let, Schedule, Tuple, free_vars, is_data
from workbench.testing import random_program


def revealing_program(seed: int) -> IRModule:
    """A random program that also returns some of the values on the way, which its result often does not depend on."""
    module = infer_types(random_program(seed))
    main = module["main"]
    lets, result = [], main.body
    while isinstance(result, Let):
        lets.append(result)
        result = result.body
    in_reach, random = {*main.params, *(let.var for let in lets)}, Random(seed)
    share = random.choice([0.2, 0.5, 1.0])  # Not always all, since a value with two users stops many rewrites.
    shown = [
        step
        for step in Schedule(main).body(main).steps
        if isinstance(step, Expr) and is_data(step.known_type) and random.random() < share
        if in_reach.issuperset(free_vars(step))
    ]
    body: Expr = Tuple([result, *shown])
    for let in reversed(lets):
        body = Let(let.var, let.value, body)
    return module.with_functions({**module.functions, "main": main.replace(body=body, ret_type=None)})
