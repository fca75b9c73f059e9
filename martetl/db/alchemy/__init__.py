"""Any other database as a source, by way of SQLAlchemy."""
