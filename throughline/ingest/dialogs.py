"""Adds the prompts that the user typed into a tool's dialog, which every format stores as a tool result."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from throughline.db.session import Session
from throughline_adapters.contract import Conversation, Message, Record
from throughline_adapters.questions import extract_answers, extract_feedback, is_question_tool

_STORED_CALL = """
    SELECT tool_name, text FROM messages
    WHERE conversation_id = %s AND call_id = %s AND kind = 'tool_call' ORDER BY position DESC LIMIT 1
"""


def add_dialog_prompts(
    db: Session, records: Iterable[Record], get_conversation_id: Callable[[], str]
) -> Iterator[Record]:
    """Yield `records`, with the user's answer or rejection feedback after the tool result that contains it."""
    conversation: Conversation | None = None
    arguments_by_call: dict[str | None, str] = {}
    for record in records:
        yield record
        if isinstance(record, Conversation):
            conversation = record
        elif not isinstance(record, Message) or not conversation:
            continue
        elif record.kind == "tool_call" and is_question_tool(record.tool_name):
            arguments_by_call[record.call_id] = record.text
        elif record.kind == "tool_result":
            arguments = arguments_by_call.pop(record.call_id, None)
            # The user answers later than the agent asks, so a resumed read often starts after the call.
            if arguments is None and (not conversation.whole or record.gone) and _may_contain_answer(record):
                call = db.execute(_STORED_CALL, [get_conversation_id(), record.call_id]).fetchone()
                tool_name, call_text = call or (None, None)
                arguments = call_text if call and is_question_tool(tool_name) else None
            for prompt in extract_feedback(record) + (extract_answers(arguments, record) if arguments else []):
                # The prompt inherits the result's other fields, such as `gone`.
                tool_fields = {"tool_name": None, "call_id": None, "failed": False, "exit_code": None}
                yield replace(
                    record, key=prompt.key, kind=prompt.kind, text=prompt.text, origin=prompt.origin, **tool_fields
                )


def _may_contain_answer(result: Message) -> bool:
    return is_question_tool(result.tool_name) if result.tool_name else result.text.startswith("User ")
