"""Reading what earlier versions of Pleat stored about changes, checks, notes and permissions."""
