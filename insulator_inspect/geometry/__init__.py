"""Camera poses, triangulation, association and towers by position. Nothing here reads or writes a file."""
