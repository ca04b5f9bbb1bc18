"""A graph as named tensors."""

from typing import Any


class Graph(dict[str, Any]):
    """The part of PyG's `Data` that is used here, so either serves. `Data(**graph)` converts.

    Importing PyG would add a second to every command.
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__({name: value for name, value in fields.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The graph has no '{name}'")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value
        if value is None:
            del self[name]

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]
