"""The command-line interface, which translates arguments into library calls.

`options` declares each command as a dataclass, and the module with the command's name executes it.
That module is imported only when the command runs, so `--help` loads no numerical library.
"""

import gc
import signal
import sys

from lagsieve.cli.app import run_command_line

__all__ = ["main", "run_command_line"]


def main() -> None:
    """Configure the process, execute the command in `sys.argv`, and exit with its status."""
    # Python handles SIGINT only between native calls, and then joins its threads. The default OS
    # handler terminates at once; `output_files.guard_file_write` protects writes in progress.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            # Redirected output is UTF-8 in every locale, like the output files.
            reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    # Numba creates many long-lived objects when it loads its first kernel. Scanning them in each
    # garbage collection and again at exit would dominate the run time of a short command.
    gc.set_threshold(200_000)
    exit_status = run_command_line(sys.argv[1:])
    gc.freeze()
    sys.exit(exit_status)
