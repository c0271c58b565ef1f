"""Sends batches of conversations or of doubtful pairs to a configured model, over its API or its headless program."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Literal

from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError, UnavailableError
from throughline.inference.llm.client import LLM_CALLER, LLMClient
from throughline.inference.llm.schemas import CallFailedError
from throughline.jobs.result import JobResult, ProgressCallback
from throughline.memory.extraction.llm.batches import (
    ExtractionBatch,
    has_due_pairs,
    lease_batch,
    lease_due_pair_batch,
    release_batch,
)
from throughline.memory.extraction.llm.response import ExtractionResponse
from throughline.memory.extraction.llm.submission import store_response, submit_response

# Each call repeats the instructions and related memories, so the service does not send a conversation turn by turn.
_MIN_QUIET_PERIOD = timedelta(minutes=10)
_PENDING_OWNERS = """
    SELECT DISTINCT owner_id FROM conversations c WHERE llm_extracted_position < deduplicated_position
      AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = c.project_id)
"""


@dataclass(frozen=True)
class ExtractionJob:
    """Leases and submits batches exactly as a user's own agent would.

    `purpose` names the model's table in config.toml, and selects the batches: conversations for "extract", doubtful
    pairs for "judge". Each has its own consent, so neither model is sent the other's data.
    """

    workspace: Workspace
    client: LLMClient
    purpose: Literal["extract", "judge"]
    # Zero in the foreground, which also sends active conversations.
    quiet_for: timedelta = timedelta()

    def run_pending(self, progress: ProgressCallback | None, should_stop: Callable[[], bool]) -> JobResult:
        """Process batches until none is due, and count the stored memories or the judged pairs."""
        result = JobResult()
        batch_count = 0
        try:
            for caller in self._list_pending_callers():
                self.client.require_available()
                while not should_stop() and (pending_count := self._process_batch(caller, result)):
                    batch_count += 1
                    if progress:
                        progress(batch_count, batch_count + pending_count - 1)
        except UnavailableError as error:
            result.add_failure(self.purpose, error)
        return result

    def _list_pending_callers(self) -> list[Caller]:
        """Return each owner of pending conversations. A pair may have two owners, so the system leases pairs."""
        with self.workspace.transaction(LLM_CALLER) as db:
            if self.purpose == "judge":
                return [LLM_CALLER] if has_due_pairs(db) else []
            return [Caller(LLM_CALLER.actor, owner) for owner in db.fetch_column(_PENDING_OWNERS)]

    def _lease_batch(self, caller: Caller) -> ExtractionBatch:
        if self.purpose == "judge":
            with self.workspace.transaction(LLM_CALLER) as unscoped_db:
                return lease_due_pair_batch(unscoped_db)
        with self.workspace.transaction(caller) as db:
            return lease_batch(db, quiet_for=self.quiet_for and max(self.quiet_for, _MIN_QUIET_PERIOD))

    def _process_batch(self, caller: Caller, result: JobResult) -> int:
        """Process one batch, and return an estimate of the batches that were pending; 0 if none was due."""
        try:
            batch = self._lease_batch(caller)
        except ForbiddenError:  # the owner is now a viewer
            return 0
        if not (batch.batch_id and batch.prompt):
            return 0
        handle_response = partial(self._submit_response, caller, batch.batch_id)
        try:
            result.count += self.client.send_prompt(self.purpose, batch.prompt, ExtractionResponse, handle_response)
        except (UnavailableError, CallFailedError) as error:
            with self.workspace.transaction(LLM_CALLER) as db:
                release_batch(db, batch.batch_id, has_failed=isinstance(error, CallFailedError))
            if isinstance(error, UnavailableError):
                raise
            result.add_failure(self.purpose, error)
        return batch.remaining_batch_count + 1

    def _submit_response(self, caller: Caller, batch_id: str, response: ExtractionResponse) -> int:
        try:
            with self.workspace.transaction(caller) as db:
                if self.purpose == "judge":
                    # Reflection calls `recompute_statuses` next, and reports the changes.
                    submission, stored_count = store_response(db, batch_id, response, self.client.name)
                else:
                    submission = submit_response(db, batch_id, response, self.client.name)
                    stored_count = submission.accepted_count
        except InvalidInputError:
            raise CallFailedError("answered only a part of the request, or with an unknown label") from None
        except ConflictError, NotFoundError:
            # The history was forgotten, moved or rewritten during the call. What remains is leased again.
            return 0
        if not submission.is_complete:
            raise CallFailedError("answered only with quotes that the conversations do not contain")
        return stored_count
