"""report.sqlite: its schema and queries, the event log, the register that is computed from it, and imports."""
