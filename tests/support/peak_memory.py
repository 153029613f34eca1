"""How much memory a command takes."""

import subprocess
import sys


def peak_megabytes(command):
    """Through a small process, as a child's peak starts at its parent's size."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *map(str, command)])
    return int(printed.split()[-1]) / 1024
