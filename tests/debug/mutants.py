"""Attacking the provers alone: each proof of a mutated rewrite is checked by running both sides.

`python -m tests.debug.mutants COUNT [SEED]` runs many, and prints any that was wrongly proved.
"""

import sys
from collections import Counter

import numpy as np

from tests.debug.rewrites import REWRITES, rewrite_pair
from workbench import transform
from workbench.analysis import infer_types, structural_hash
from workbench.debug.prove.theories import exactly, over_the_reals
from workbench.errors import WorkbenchError
from workbench.interpreter.probes import Budget, Probe
from workbench.interpreter.rounding import RoundingProbe
from workbench.ir import Call, Constant, Expr, If, IRModule, Op, TensorType, get_op, post_order, rewrite, substitute_dim
from workbench.numerics.comparison import tensors_in

FAMILIES = [
    "add subtract multiply divide maximum minimum power mod floor_mod floor_divide",
    "add subtract multiply bitwise_and bitwise_or bitwise_xor left_shift right_shift",
    "less less_equal greater greater_equal equal not_equal",
    "logical_and logical_or logical_xor equal maximum",
    "exp log sqrt rsqrt tanh erf sigmoid negative abs sign floor ceil round nn.relu copy ones_like zeros_like",
    "logical_not copy",
    "sum mean max min prod",
    "nn.softmax nn.log_softmax",
    "nn.dense matmul nn.matmul nn.batch_matmul",
    "nn.conv2d nn.conv2d_transpose",
    "nn.max_pool2d nn.avg_pool2d",
    "nn.global_avg_pool2d nn.global_max_pool2d",
    "nn.layer_norm nn.instance_norm",
    "nn.bias_add nn.prelu",
    "concatenate stack",
]
CHOICES = [
    ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64"],
    ["NCHW", "NHWC", "NCWH"],
    ["OIHW", "IOHW", "HWIO", "HWOI", "OIWH"],
    ["fast", "wrap", "clip"],
    ["constant", "edge", "reflect"],
    ["end", "size"],
    ["DCR", "CRD"],
    ["nearest_neighbor", "bilinear"],
]
BUDGET = Budget(2000, 2**22)
MUTANTS_OF_A_DRAW = 12


def pick(random, items):
    return items[random.integers(len(items))]


def changed_array(random, data):
    data, how = data.copy(), random.integers(5)
    if how == 0 and data.size > 1:
        return data.T if data.shape == data.shape[::-1] and data.ndim > 1 else np.flip(data, random.integers(data.ndim))
    where = ... if how < 3 else tuple(random.integers(size) for size in data.shape)
    if data.dtype == bool:
        data[where] = ~data[where]
    elif data.dtype.kind != "f":
        data[where] = pick(random, [data[where] + 1, data[where] - 1, -data[where], data[where] * 2, 0, 1])
    else:
        slightly = 1 + 1000 * np.finfo(data.dtype).eps
        value = data[where]
        data[where] = pick(random, [value * slightly, value + 1e-3, -value, value * 2, value + 1, 0, 1, np.inf])
    return data


def changed_attribute(random, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return pick(random, [value + 1, value - 1, -value, 0, -1])
    if isinstance(value, float):
        return pick(random, [value * 1.001, value * 2, -value, value + 1, 0.0])
    if isinstance(value, tuple) and value:
        at = random.integers(len(value))
        edited = (*value[:at], changed_attribute(random, value[at]), *value[at + 1 :])
        return pick(random, [edited, edited, value[::-1], value[1:] + value[:1], value[1:]])
    return pick(random, next((each for each in CHOICES if value in each), [value]))


def changed_node(random, node, earlier):
    if isinstance(node, Constant):
        return Constant(changed_array(random, node.data))
    if isinstance(node, If):
        return If(node.cond, node.false_branch, node.true_branch)
    args, attrs, how = list(node.args), node.attrs.as_dict() if isinstance(node.op, Op) else None, random.integers(7)
    if how < 3 and attrs:
        name = pick(random, [name for name, value in attrs.items() if value not in (None, "")] or list(attrs))
        return node.op(*args, **{**attrs, name: changed_attribute(random, attrs[name])})
    if how < 4 and (families := [each.split() for each in FAMILIES if node.op_name in each.split()]):
        other = get_op(pick(random, pick(random, families)))
        return other(*args, **{name: attrs[name] for name in attrs.keys() & other.attrs_class.defaults.keys()})
    if how == 4:
        return pick(random, args)
    if how == 5 and len(args) > 1:
        args[-2:] = args[:-3:-1]
    else:
        at = random.integers(len(args))
        alike = [each for each in earlier if each.known_type == args[at].known_type]
        unary = get_op(pick(random, ["negative", "abs", "transpose", "reverse", "sqrt", "nn.relu"]))
        args[at] = pick(random, [*alike, unary(args[at])])
    return Call(node.op, args, node.attrs)


def mutated(random, module):
    main = module["main"]
    order = [term for term in post_order(main.body) if isinstance(term, Expr)]
    if not (nodes := [each for each in order if isinstance(each, Call | Constant | If)]):
        return module
    node = pick(random, nodes)
    with np.errstate(all="ignore"):
        new = changed_node(random, node, [*main.params, *order[: order.index(node)]])
    return IRModule({"main": rewrite(main, lambda old, same: new if old is node else same)})


def mutants(seed):
    """Without end: pairs that are well-typed and not seen before. Most are unsound."""
    random, seen = np.random.default_rng(seed), set()
    while True:
        pair = rewrite_pair(pick(random, list(REWRITES)), random)
        pair = [transform.FoldConstant()(each) if random.random() < 0.4 else each for each in pair]
        for _ in range(MUTANTS_OF_A_DRAW):
            sides = pair[:: pick(random, [1, -1])]
            try:
                for side in random.integers(2, size=pick(random, [1, 1, 2])):
                    sides[side] = infer_types(mutated(random, sides[side]))
            except (WorkbenchError, ValueError, OverflowError):
                continue
            key = tuple(map(structural_hash, sides))
            if key not in seen and set(key) != set(map(structural_hash, pair)):
                seen.add(key)
                yield sides


def decide(before, after):
    proof = exactly(before, after, refutes=False)
    return proof if proof.holds else over_the_reals(before, after, refutes=False)


def some_inputs(random, module, turn, is_exact):
    sizes = {name: int(random.integers(0 if is_exact else 1, 4)) for name in "nm"}

    def tensor(type_: TensorType):
        shape, dtype = [substitute_dim(dim, sizes) for dim in type_.dims], np.dtype(type_.dtype)
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < 0.5)
        if dtype.kind != "f":
            info = np.iinfo(dtype)
            edges = [info.min, info.max, info.max - 1, 0, 1, 2, 3, 4, *([-1, -2, -3] if info.min else [])]
            values = random.choice(edges, shape) if turn % 2 else random.integers(info.min, info.max, shape)
            return np.asarray(values).astype(dtype)
        if turn % 3 == 2:
            edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0] if is_exact else [0, 0.5, 1, -1, 2, -2]
            return np.asarray(random.choice(edges, shape)).astype(dtype)
        return np.asarray(random.uniform(-3 if turn % 3 else 0.1, 3, shape)).astype(dtype)

    return [tensor(param.checked_type) for param in module["main"].params]


def agree(old, new, is_exact, tolerance):
    if old.shape != new.shape or old.dtype.kind != new.dtype.kind or (is_exact and old.dtype != new.dtype):
        return False
    if old.dtype.kind != "f":
        return np.array_equal(old, new)
    if is_exact:
        return np.array_equal(old, new, equal_nan=True) and (np.signbit(old) == np.signbit(new))[old == 0].all()
    finite = np.isfinite(old)
    return (abs(old - new)[finite] <= tolerance * (1 + abs(old[finite]).max(initial=0))).all()


def disproof(before, after, proof, trials=9):
    """Inputs on which the proof is false: bit for bit if it is exact, and otherwise in float64."""
    random, is_exact = np.random.default_rng(0), proof.outcome == "proved"
    probes = [Probe(each) if is_exact else RoundingProbe(each) for each in (before, after)]
    has_halves = any("float16" in str(param.checked_type) for param in before["main"].params)
    for turn in range(trials):
        inputs = some_inputs(random, before, turn, is_exact)
        old, new = (each.probe(inputs, BUDGET) for each in probes)
        if old.error:
            continue
        pairs = () if new.error else zip(tensors_in(old.result), tensors_in(new.result), strict=True)
        with np.errstate(all="ignore"):
            if new.error or not all(agree(*pair, is_exact, 1e-2 if has_halves else 1e-5) for pair in pairs):
                return inputs
    return None


def attack(count, seed):
    """How each mutant fared, and a description of each that was wrongly proved."""
    outcomes, wrong = Counter(), []
    for _, (before, after) in zip(range(count), mutants(seed), strict=False):
        proof = decide(before, after)
        outcomes[proof.outcome] += 1
        if proof.holds and (inputs := disproof(before, after, proof)) is not None:
            wrong.append(f"{proof}\n{before}\n{after}\n{inputs}")
    return outcomes, wrong


if __name__ == "__main__":
    outcomes, wrong = attack(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
    print(*wrong, dict(outcomes), f"{len(wrong)} wrongly proved", sep="\n\n")
    sys.exit(bool(wrong))
