import operator
import random

import workbench as wb
from workbench.ir import dim_max, dim_min, named_dim, substitute_dim

BATCH, SEQ = named_dim("batch"), named_dim("seq")


def test_formulas_have_one_form():
    assert BATCH * SEQ * 64 // (SEQ * 4) == 16 * BATCH
    assert (SEQ + 1) * (SEQ - 1) == SEQ * SEQ - 1
    assert ((SEQ + 1) // 2 + 1) // 2 == (SEQ + 3) // 4
    assert str(wb.TensorType([BATCH * SEQ, wb.Any(), "two words"])) == 'Tensor[(batch*seq, ?, "two words"), float32]'
    assert wb.TensorType([BATCH, 3, 2]).size == 6 * BATCH
    assert wb.Any() + 1 == wb.Any()


def test_simplified_formulas_keep_their_values():
    rng = random.Random(0)
    operations = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, dim_min, dim_max]
    checked = 0
    for _ in range(400):
        sizes = {"batch": rng.randint(1, 9), "seq": rng.randint(1, 40)}
        pool = [(BATCH, sizes["batch"]), (SEQ, sizes["seq"]), *((n, n) for n in (1, 2, 3, 8, -2))]
        for _ in range(5):
            (a, a_value), (b, b_value), operation = rng.choice(pool), rng.choice(pool), rng.choice(operations)
            if b_value != 0 and (formula := operation(a, b)) != wb.Any():
                pool.append((formula, operation(a_value, b_value)))
                assert substitute_dim(formula, sizes) == pool[-1][1], f"{operation.__name__}({a}, {b}) at {sizes}"
                checked += 1
    assert checked > 1500
