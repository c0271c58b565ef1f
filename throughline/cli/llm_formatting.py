"""Language model consent and status output, and the offer of extraction by the user's agent."""

from contextlib import suppress
from typing import TYPE_CHECKING

from throughline.cli.context import CLIContext
from throughline.cli.terminal import format_timestamp
from throughline.errors import ConflictError
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.inference.llm.budget import Spending
    from throughline.jobs.llm import ModelsStatus


def request_consent(cli_context: CLIContext, yes: bool) -> None:
    """Show the work that would be sent to a model without consent so far, and record consent if the user gives it."""
    from throughline.jobs.llm import list_unconsented_work, record_consents

    estimates = list_unconsented_work(cli_context.workspace)
    if not estimates:
        return
    limits = cli_context.workspace.settings.models
    cli_context.terminal.print_notice("Redacted history would be sent to a language model:")
    for estimate in estimates:
        cli_context.terminal.print_notice(f"  {estimate}")
    cli_context.terminal.print_notice(
        f"The daily cap is ${limits.daily_dollars:,.2f} and {format_count(limits.daily_tokens, 'token')}."
    )
    # The work that needs no model goes on either way.
    with suppress(ConflictError):
        if not yes:
            cli_context.confirm("Send it?")
        record_consents(cli_context.workspace, estimates)


def take_extraction_offer(cli_context: CLIContext) -> str | None:
    """Return the offer to extract with the user's agent, if one is due, and record that it was made."""
    from throughline.memory.extraction.llm.backlog import dismiss_extraction_offer, find_extraction_offer

    with cli_context.open_unscoped_transaction() as db:
        if offer := find_extraction_offer(db, "cli"):
            dismiss_extraction_offer(db, "cli")
    return str(offer) if offer else None


def print_model_status(cli_context: CLIContext, status: ModelsStatus) -> None:
    """Print the spending, daily limits and health of the configured language models."""
    if not (status.models or status.last_30_days.calls):
        return
    print_line = cli_context.terminal.print_line
    limits = f"${status.daily_dollars:,.2f} and {format_count(status.daily_tokens, 'token')}"
    print_line(f"\nLanguage models today: {_format_spending(status.today)}; the daily cap is {limits}")
    print_line(f"In the last 30 days: {_format_spending(status.last_30_days)}")
    for model in status.models:
        print_line(f"  {model.purpose} with {model.model}, last success: {format_timestamp(model.last_success_at)}")
        warnings = [
            model.paused_until and f"Paused until {format_timestamp(model.paused_until)}. {model.reason}",
            model.unagreed
            and f"Waits for you to agree, with `{cli_context.command} process --yes`, to {model.unagreed}",
            model.retrying and f"{model.retrying:,} failed, and will be tried again",
            model.parked and f"{model.parked:,} parked; `{cli_context.command} process --retry` tries again",
        ]
        for warning in filter(None, warnings):
            print_line((f"    {warning}", "yellow"))


def _format_spending(spending: Spending) -> str:
    usage = f"{format_count(spending.calls, 'call')}, {format_count(spending.tokens, 'token')}"
    if spending.unpriced_tokens and not spending.dollars:
        return f"{usage}, at an unknown price"
    unpriced = (
        f" and {format_count(spending.unpriced_tokens, 'token')} at an unknown price"
        if spending.unpriced_tokens
        else ""
    )
    return f"{usage}, ${spending.dollars:,.2f}{unpriced}"
