from tests.adapters.json_files import CWD, filter_by_type, read_file, write_json
from tests.adapters.stores.windsurf import build_step, write_sample_store, write_transcript
from throughline_adapters.contract import Machine, Message, Unreadable
from throughline_adapters.windsurf import Windsurf


def test_windsurf_reports_encrypted_conversations_once(tmp_path):
    write_sample_store(tmp_path)
    for name in ("w1", "w2", "w3"):
        write_json(tmp_path / f".codeium/windsurf/cascade/{name}.pb", "sealed")

    (problem,) = filter_by_type(Windsurf().discover(Machine(tmp_path)), Unreadable)

    assert problem.reason.startswith("2 Windsurf conversations are encrypted")
    assert "post_cascade_response_with_transcript" in problem.reason


def test_windsurf_converts_edit_to_diff(tmp_path):
    edit = build_step(
        "code_action", path=f"file://{CWD}/a%20b.py", original_content="a\nb\nc\nd\ne", new_content="a\nB\nc\nD\ne"
    )

    conversation, _, call, _ = read_file(Windsurf(), write_transcript(tmp_path, edit))

    assert (conversation.cwd, call.files, call.text) == (CWD, (f"{CWD}/a b.py",), "-b\n+B\n-d\n+D")


def test_windsurf_marks_rejected_command_as_failed(tmp_path):
    path = write_transcript(tmp_path, build_step("run_command", command="rm -r data", exit_code=0, user_rejected=True))

    result = filter_by_type(read_file(Windsurf(), path), Message)[-1]

    assert (result.exit_code, result.failed) == (None, True)
