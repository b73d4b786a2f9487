"""The local web application for reviewing a report, and its SQLite store."""
