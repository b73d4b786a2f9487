"""AC-YOLO and DSMH-YOLOv4 for MMDetection and MMYOLO. Importing this package registers every component.

The ``insulator`` command does not execute this file (see ``insulator_cli``), so no module may import a name from it.
"""

from . import registration

__version__ = "0.1.0"
