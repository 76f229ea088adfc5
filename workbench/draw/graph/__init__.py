"""A module as items in nested groups, and the choice of which are in sight."""
