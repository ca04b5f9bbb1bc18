"""Users' tables, as people save them. Nothing here imports torch."""

from vecformer_cli.tables.read import read_table
from vecformer_cli.tables.table import Table
from vecformer_cli.tables.write import require_table_format, table_kind, write_table

__all__ = ["Table", "read_table", "require_table_format", "table_kind", "write_table"]
