"""The files of a report: HTML, CSV, GIS files, thumbnails and work orders."""
