"""One array for each distinct weight, however many versions of a program hold it."""

from collections.abc import Hashable

from workbench.ir import Constant, Expr, IRModule, rewrite

WORTH_SHARING = 1024  # Bytes.


class WeightPool:
    def __init__(self) -> None:
        self._weights: dict[Hashable, Constant] = {}

    @classmethod
    def holding(cls, module: IRModule) -> "WeightPool":
        pool = cls()
        pool.share(module)
        return pool

    def shared(self, constant: Constant) -> Constant:
        """The first that was seen with this data."""
        return self._weights.setdefault(constant.digest, constant)

    def share(self, module: IRModule) -> IRModule:
        """A typed module, over the arrays that are held already."""

        def shared(old: Expr, new: Expr) -> Expr:
            if not isinstance(new, Constant) or new.data.nbytes < WORTH_SHARING:
                return new
            known = self.shared(new)
            if known.data is new.data:
                return new
            copy = new.replace(data=known.data)
            vars(copy)["digest"] = known.digest
            return copy

        functions = {name: rewrite(function, shared) for name, function in module.functions.items()}
        return module.with_functions(functions).mark_typed()
