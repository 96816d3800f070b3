"""The log of commits, which standbys follow."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    commits = op.create_table(
        "commits",
        sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.Column("mark", sa.BigInteger, nullable=False),
        sa.Column("touched", sa.Text),
    )
    serial = op.get_bind().execute(sa.text("SELECT serial FROM writer")).scalar_one()
    op.bulk_insert(commits, [{"slot": serial % 2**18, "serial": serial, "mark": secrets.randbits(63)}])
