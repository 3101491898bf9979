"""Loads trainagent's worker hook, then the image's own sitecustomize, which this file hides.

Every Python of the job runs this file, so it must parse on Python 2 as well.
"""

import os
import sys

if sys.version_info >= (3, 8):
    try:
        # Compiling it would be most of what the hook costs a short Python. The folder is our own.
        _saved, sys.dont_write_bytecode = sys.dont_write_bytecode, False
        try:
            import _trainagent
        finally:
            sys.dont_write_bytecode = _saved

        _trainagent.install()
    except Exception:
        pass  # The hook must never cost a worker anything, not even a line of output.

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if each != _folder]
# `PYTHONPATH=$PYTHONPATH:x` would have added the current folder, had the variable stayed empty.
# A script may depend on that, so the folder is added at the end, where it hides no other module.
_was_empty = os.environ.get("TRAINAGENT_PYTHONPATH") == ""
if _was_empty and os.environ.get("PYTHONPATH") != _folder:
    sys.path.append(os.path.realpath("/proc/self/cwd"))

# Where the image has no such module, `site` expects this ImportError and ignores it.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
