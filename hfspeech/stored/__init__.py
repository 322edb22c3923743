"""What `prepare` leaves in a folder, and the one reader of it. Older formats are upgraded as they are loaded."""
