"""The current schema. Each change to it needs a migration; a test compares the two."""

from __future__ import annotations

import sqlalchemy as sa

metadata = sa.MetaData()

# One row. Each controller that takes over raises the epoch, and every commit checks it.
writer = sa.Table(
    "writer",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    # Counts the leader's commits, so that it can tell whether one that it lost sight of happened.
    sa.Column("serial", sa.BigInteger, nullable=False),
)

# One row, apart from the writer's so that a long commit does not hold up a renewal. A standby reads both
# before it upgrades the schema, so no migration may change them.
lease = sa.Table(
    "lease",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("beat", sa.BigInteger, nullable=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("duration_ms", sa.BigInteger, nullable=False),
)

# A ring of the latest commits, which is kept only in a database that can have standbys.
commits = sa.Table(
    "commits",
    metadata,
    sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("serial", sa.BigInteger, nullable=False),
    sa.Column("mark", sa.BigInteger, nullable=False),
    # JSON: the keys of the intents, grants and documents that it wrote. Null if anything may have changed.
    sa.Column("touched", sa.Text),
)

fabrics = sa.Table(
    "fabrics",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

intents = sa.Table(
    "intents",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("live", sa.Boolean, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("spec", sa.LargeBinary, nullable=False),
    sa.Column("start_us", sa.BigInteger, nullable=False),
    sa.Column("end_us", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("created_us", sa.BigInteger, nullable=False),
    sa.Column("updated_us", sa.BigInteger, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Index("ix_intents_name", "name", "tenant"),
)

grants = sa.Table(
    "grants",
    metadata,
    sa.Column("number", sa.BigInteger, sa.ForeignKey("intents.number"), primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("time_us", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("number", sa.BigInteger, index=True),
    sa.Column("state", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
)

answers = sa.Table(
    "answers",
    metadata,
    sa.Column("tenant", sa.Text, primary_key=True),
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.LargeBinary, nullable=False),
    sa.Column("response", sa.LargeBinary, nullable=False),
    sa.Column("created_us", sa.BigInteger, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("time_us", sa.BigInteger, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("peer", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("request", sa.LargeBinary),
    sa.Column("effects", sa.JSON, nullable=False),
)

documents = sa.Table(
    "documents",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("body", sa.JSON, nullable=False),
)

# The four tables of usage have no foreign keys, because they outlive the intents.
usage_accounts = sa.Table(
    "usage_accounts",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("ended_us", sa.BigInteger),
    sa.Column("ended_as", sa.Text),
    sa.Column("approximate", sa.Boolean, nullable=False),
    # Its spans before this are final.
    sa.Column("changed_us", sa.BigInteger, nullable=False),
)

usage_spans = sa.Table(
    "usage_spans",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("start_us", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("end_us", sa.BigInteger, nullable=False, index=True),
    sa.Column("bps", sa.Double, nullable=False),
    sa.Column("short", sa.Boolean, nullable=False),
    sa.Column("first_us", sa.BigInteger, nullable=False),
    sa.Column("every_us", sa.BigInteger, nullable=False),
    sa.Column("lasts_us", sa.BigInteger, nullable=False),
)

usage_deliveries = sa.Table(
    "usage_deliveries",
    metadata,
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("start_us", sa.BigInteger, nullable=False),
    sa.Column("end_us", sa.BigInteger, nullable=False),
    sa.Column("delivered_bytes", sa.Double, nullable=False),
    sa.Column("estimated_bytes", sa.Double, nullable=False),
    sa.Column("measured_us", sa.Double, nullable=False),
    sa.Column("starved_us", sa.Double, nullable=False),
    # The length that it has been rolled up to, or 0.
    sa.Column("grain_us", sa.BigInteger, nullable=False),
    sa.Index("ix_usage_deliveries_number", "number", "end_us"),
    sa.Index("ix_usage_deliveries_grain", "grain_us", "end_us"),
)

usage_counts = sa.Table(
    "usage_counts",
    metadata,
    sa.Column("leaf", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("read_us", sa.BigInteger, nullable=False),
    # A row of tag, port and bytes for each meter.
    sa.Column("totals", sa.JSON, nullable=False),
)
