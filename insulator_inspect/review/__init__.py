"""The local web application for reviewing a report, and the operations that append events to its store."""
