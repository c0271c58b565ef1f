import pytest

from throughline.text.commit_messages import find_commit_message_spans


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('git add -A && git commit -m "Drop the cache" && git push', ["Drop the cache"]),
        ("git -C api commit -qam 'Drop the cache' -m 'It was stale.'", ["Drop the cache", "It was stale."]),
        ('git commit --message="Quote \\"names\\""', ['Quote \\"names\\"']),
        ('git commit -m "$(cat <<\'EOF\'\nDrop "it"\n\nIt was stale.\nEOF\n)"', ['Drop "it"\n\nIt was stale.']),
        ("git commit -F - <<EOF\nDrop the cache\nEOF\ngit commit -m 'Add a test'", ["Drop the cache", "Add a test"]),
        ("git commit -m 'Drop the cache\n\nCo-Authored-By: Agent'", ["Drop the cache"]),
        ("git commit --amend --no-edit && echo -m 'done'", []),
        ("git commit-tree HEAD -m 'Plumbing'", []),
    ],
)
def test_find_commit_message_spans_covers_only_messages(command, expected):
    assert [command[start:stop] for start, stop in find_commit_message_spans(command)] == expected
