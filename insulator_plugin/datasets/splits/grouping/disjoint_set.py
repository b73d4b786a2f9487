"""Union-find. SciPy has one, but importing it would be most of the start-up of ``dataset check``."""


class DisjointSet:
    """Disjoint sets of the integers from 0 to ``size - 1``, with path halving."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find_root(self, index: int) -> int:
        """Return the representative of the set that contains ``index``."""
        while (parent := self._parents[index]) != index:
            self._parents[index] = self._parents[parent]
            index = self._parents[index]
        return index

    def merge(self, first: int, second: int) -> bool:
        """Join the sets of two elements, and return whether they were separate."""
        first_root, second_root = self.find_root(first), self.find_root(second)
        self._parents[first_root] = second_root
        return first_root != second_root

    def list_set_ids(self) -> list[int]:
        """Return each element's set, numbered from 0 in order of first appearance."""
        set_ids: dict[int, int] = {}
        return [set_ids.setdefault(self.find_root(index), len(set_ids)) for index in range(len(self._parents))]
