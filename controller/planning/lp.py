"""A linear program built up in arrays, and solved by HiGHS."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats, Ints

# A count, not a time, so that the same question always gets the same answer.
_MOST_ITERATIONS = 200


class Program:
    """Minimises the cost. Each row's sum equals its bound, or is at most that."""

    def __init__(self) -> None:
        self._costs: list[Floats] = []
        self._least: list[Floats] = []
        self._lower: list[Floats] = []
        self._upper: list[Floats] = []
        self._terms: list[tuple[Ints, Ints, Floats]] = []

    def variables(self, count: int, cost: float = 0.0, least: float = 0.0) -> Ints:
        first = sum(map(len, self._costs))
        self._costs.append(np.full(count, cost))
        self._least.append(np.full(count, least))
        return np.arange(first, first + count)

    def rows(self, bounds: Floats, *, equal: bool) -> Ints:
        first = sum(map(len, self._upper))
        self._lower.append(bounds if equal else np.full(len(bounds), -np.inf))
        self._upper.append(bounds)
        return np.arange(first, first + len(bounds))

    def add(self, rows: Ints, variables: Ints, factors: Floats | float) -> None:
        self._terms.append(
            (rows, np.broadcast_to(variables, rows.shape), np.broadcast_to(factors, rows.shape))
        )

    def solve(self) -> Floats | None:
        import highspy
        from scipy.sparse import csc_array

        model = highspy.HighsLp()
        costs, upper = np.concatenate(self._costs), np.concatenate(self._upper)
        rows, columns, factors = (np.concatenate(part) for part in zip(*self._terms, strict=True))
        matrix = csc_array((factors, (rows, columns)), shape=(len(upper), len(costs)))
        model.num_row_, model.num_col_ = matrix.shape
        # The solver's tolerances are absolute, so the smallest cost is scaled up to where it counts.
        model.col_cost_ = costs * (0.01 / costs[costs > 0].min())
        model.col_lower_, model.col_upper_ = np.concatenate(self._least), np.full(len(costs), np.inf)
        model.row_lower_, model.row_upper_ = np.concatenate(self._lower), upper
        model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
        model.a_matrix_.value_ = matrix.data
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("solver", "ipm")
        solver.setOptionValue("ipm_iteration_limit", _MOST_ITERATIONS)
        solver.passModel(model)
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        return np.array(solver.getSolution().col_value)
