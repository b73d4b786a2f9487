"""Groups dependent images, assigns the groups to splits, and finds leakage."""
