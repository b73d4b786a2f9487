"""Detection heads and their losses."""
