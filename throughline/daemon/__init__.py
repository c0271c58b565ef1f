"""The background service: file watcher, job scheduler, IPC socket and process lifecycle."""
