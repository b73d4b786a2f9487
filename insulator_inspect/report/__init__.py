"""The exports of a report: HTML, CSV, JSON lines, GIS files and work orders. They are written from the store."""
