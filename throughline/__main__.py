"""The `throughline` command. Hooks and reads are answered before anything heavy is imported."""

import gc
import os
import sys

_GC_THRESHOLD = 100_000
_WINDOWS_ERROR = (
    "Error: Throughline does not run on Windows itself. Run `wsl --install`, and install Throughline inside WSL."
    " There, `throughline ingest /mnt/c/Users/NAME/.claude` reads the history of an agent that runs on Windows."
)


def main() -> None:
    """Run the command in `sys.argv`. Ctrl+C ends it with status 130, as a shell reports SIGINT."""
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(130)


def _run_command() -> None:
    """Run the command as a hook, forwarded to the service, or in this process."""
    if sys.platform == "win32":
        # A hook must not report an error to its agent.
        sys.exit(0 if sys.argv[1:2] == ["hook"] else _WINDOWS_ERROR)
    # Our matrices are small. A pool of BLAS threads would only slow start-up, and make forking unsafe.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing and parsing create many objects and little garbage.
    gc.set_threshold(_GC_THRESHOLD)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r+"))
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"]:
        from throughline.hooks import main as hook_main

        # Nothing is buffered, and interpreter shutdown would only delay the agent.
        os._exit(hook_main.main(arguments[1:]))
    from throughline.daemon.forwarding import forward_command, is_forwardable

    if forward_command(arguments):
        os._exit(0)
    if is_forwardable(arguments) and arguments[0] in ("search", "recall"):
        _prepare_retrieval()
    from throughline.cli.app import run_cli

    status = run_cli(arguments)
    try:
        sys.stdout.close()
    except OSError:  # otherwise the interpreter prints its own error when it fails to flush at exit
        status = status or 1
    if is_forwardable(arguments):  # nothing is left to clean up, and unloading the libraries takes a tenth of the run
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _prepare_retrieval() -> None:
    """Load the embedding model, which releases the GIL, while the main thread imports the command."""
    gc.disable()
    from throughline.inference.embeddings.factory import start_preloading
    from throughline.paths import get_workspace_directory

    start_preloading(get_workspace_directory())


if __name__ == "__main__":
    main()
