"""The sampler's KV cache, with a row for each node of its tree.

Axes: N new nodes, S stored nodes, H key-value heads, D head size, E hidden size.
"""

from torch import Tensor

KeysValues = list[tuple[Tensor, Tensor]]  # of the same nodes, layer by layer
FIRST_ROWS = 1024


class NodeCache:
    """Keys, values and last hidden state by node id. Tables grow on demand up to `capacity`."""

    def __init__(self, capacity: int, first_rows: int = FIRST_ROWS) -> None:
        self._capacity, self._first_rows = capacity, first_rows
        self.rows = 0
        self._tables: dict[tuple[str, int], Tensor] = {}

    def reserve(self, rows: int) -> None:
        if rows > self.rows:
            self.rows = max(rows, min(max(2 * self.rows, self._first_rows), self._capacity))

    def merge(
        self, layer: int, nodes_N: Tensor, keys_NHD: Tensor, values_NHD: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Store the new nodes, and return the layer's whole tables."""
        keys_SHD = self._write(("keys", layer), nodes_N, keys_NHD)
        return keys_SHD, self._write(("values", layer), nodes_N, values_NHD)

    def keys_values(self, nodes: list[int]) -> KeysValues:
        """A copy of what is stored for some nodes."""
        tables = self._tables
        layers = range(sum(kind == "keys" for kind, _ in tables))
        return [(tables["keys", n][nodes], tables["values", n][nodes]) for n in layers]

    def write_hidden(self, nodes_N: Tensor, hidden_NE: Tensor) -> None:
        """Keep hidden states, so that a rollout that reaches a node late needs no forward pass."""
        self._write(("hidden", 0), nodes_N, hidden_NE)

    def hidden(self, nodes: list[int]) -> Tensor:
        return self._tables["hidden", 0][nodes]

    def _write(self, name: tuple[str, int], nodes_N: Tensor, new: Tensor) -> Tensor:
        table = self._tables.get(name, new[:0])
        if len(table) < self.rows:
            # Zeros, since a masked NaN left in an unused row would still spread.
            grown = new.new_zeros((self.rows, *new.shape[1:]))
            grown[: len(table)] = table
            table = self._tables[name] = grown
        return table.index_copy_(0, nodes_N, new)
