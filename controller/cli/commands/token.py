"""`weft token`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.output import json_option, print_json, print_table, say, to_the_second
from intents.access import AGENT_ROLE, ROLES, Token
from intents.syntax.units import format_time, parse_duration_us


@click.group("token")
def command() -> None:
    """Give out and take back access to the controller.

    \b
    Example:
      weft token create ana --role tenant --tenant vision --for 90d > ana.token
      WEFT_TOKEN=$(cat ana.token) weft intent list
      weft token revoke ana
    """


@command.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice((*ROLES, AGENT_ROLE), case_sensitive=False))
@click.option("--tenant", default="", metavar="NAME", help="For the tenant role: whose intents it may touch.")
@click.option("--host", default="", metavar="NAME", help="For the agent role: the host that it runs on.")
@click.option(
    "--for", "lifetime_us", type=parse_duration_us, metavar="DURATION", help="Expire after this long."
)
@json_option
def create(name: str, role: str, tenant: str, host: str, lifetime_us: int | None, as_json: bool) -> None:
    """Print a new token's secret. Only its hash is stored, so it cannot be shown again.

    \b
    Example:
      weft token create ana --role tenant --tenant vision --for 90d > ana.token
    """
    token, secret = options.connect().access.create_token(
        name, role, tenant=tenant, lifetime_us=lifetime_us, host=host
    )
    if as_json:
        print_json({**_document(token), "secret": secret})
    else:
        click.echo(secret)
        say(f"Created the {token.role} token {token.name}. Its secret cannot be shown again.")


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, apart from the admin token in WEFT_HOME.

    \b
    Example:
      weft token list --json
    """
    tokens = options.connect().access.tokens()
    if as_json:
        print_json({"tokens": list(map(_document, tokens))})
    elif not tokens:
        click.echo("No tokens, apart from the admin token in WEFT_HOME.")
    else:
        print_table(("Name", "Role", "Tenant", "Created", "By", "Expires"), map(_row, tokens))


@command.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Refuse a token from now on, and end its watches. What it booked stays booked.

    \b
    Example:
      weft token revoke ana
    """
    token = options.connect().access.revoke_token(name)
    if as_json:
        print_json(_document(token))
    else:
        click.echo(f"Revoked {token.name}.")


def _row(token: Token) -> tuple[str, ...]:
    expires = "never" if token.expires_us is None else to_the_second(token.expires_us)
    role = f"{token.role} on {token.host}" if token.host else token.role
    return token.name, role, token.tenant, to_the_second(token.created_us), token.created_by, expires


def _document(token: Token) -> dict[str, object]:
    return {
        "name": token.name,
        "role": token.role,
        "tenant": token.tenant or None,
        "host": token.host or None,
        "created": format_time(token.created_us),
        "created_by": token.created_by,
        "expires": None if token.expires_us is None else format_time(token.expires_us),
    }
