"""The narrowest format that holds several weights exactly, found as the weights come."""

import math
from dataclasses import replace
from typing import Any

from mixgemm.arrays import CPU, Array, Framework
from mixgemm.arrays.copies import constant, join
from mixgemm.weights import cpu_storage, gpu_storage
from mixgemm.weights.joining import common_type, implied_value
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.packing import Findings, plan_packing
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight
from mixgemm.weights.regrouping import Regrouping, lay_out
from mixgemm.weights.weight import QuantizedWeight, unpack_weight


class CommonFormat:
    """Each weight that it repacks may widen it; it never narrows."""

    def __init__(self, framework: Framework, device: int) -> None:
        self._framework, self._device = framework, device
        self._types: dict[str, set[str]] = {name: set() for name in GROUP_TABLES}
        self._implied: dict[str, set[int]] = {name: set() for name in GROUP_TABLES}
        self._groups, self._indexed = 0, False
        self._two_level = self._block_scales = True  # until a weight without them comes
        self._group_size: int | None = None
        self._findings = Findings(*(0 for _ in Findings._fields))
        self._gathered: tuple[int, int] | None = None  # the packed K and group size

    @property
    def is_empty(self) -> bool:
        return not self._groups

    def repack(self, weight: QuantizedWeight) -> QuantizedWeight:
        plain = unpack_weight(weight, self._framework)
        self._two_level &= plain.two_level
        if not self._two_level:
            plain = plain.with_one_level(self._framework)
        if self.is_empty:
            self._group_size = plain.group_size
        self._groups = max(self._groups, plain.groups)
        self._indexed |= plain.group_index is not None
        tables: dict[str, Any] = {name: self._table(name, plain) for name in GROUP_TABLES}
        index = plain.column_groups() if self._indexed else None
        plain = replace(plain, group_size=self._group_size, group_index=index, **tables)
        if self._device == CPU:
            storage, layout = cpu_storage.pack(plain, self._block_scales)
            self._block_scales = layout.block_scales
            return QuantizedWeight(self._framework.wrap(storage), layout)
        return QuantizedWeight(*gpu_storage.pack(plain, self._device, self._framework, self._plan))

    def _table(self, name: str, plain: PlainWeight) -> Array | None:
        table, implied = plain.tables().get(name), implied_value(name, plain)
        if table is None:
            self._implied[name].add(implied)
        else:
            self._types[name].add(table.dtype.name)
        if (dtype := common_type(self._types[name], self._implied[name])) is None:
            return None
        given = [] if table is None else [table]
        missing = plain.codes.shape[0], self._groups - (plain.groups if given else 0)
        if missing[1]:
            given.append(constant(implied, missing, dtype, self._framework, self._device))
        return join(given, 1, dtype, self._framework)

    def _plan(
        self, plain: PlainWeight, findings: Findings
    ) -> tuple[WeightLayout, Regrouping | None]:
        self._findings = Findings(*map(max, self._findings, findings))
        layout, regrouping = plan_packing(plain, self._findings)
        if regrouping is None:
            return layout, None
        # Each expert orders its columns in its own way, but into groups of one size. A size that
        # divides an expert's own needs no more padding, so the largest K has room for all.
        k, size = self._gathered or (0, 0)
        self._gathered = k, size = max(k, regrouping.k), math.gcd(size, regrouping.group_size)
        assert layout.packing is not None
        packing = layout.packing._replace(k=k, group_size=size, gathered=True)
        regrouping = lay_out(plain.column_groups(), plain.groups, k, size)
        return replace(layout, packing=packing), regrouping
