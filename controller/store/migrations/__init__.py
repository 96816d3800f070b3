"""The script folder of Alembic. A released migration is never edited."""
