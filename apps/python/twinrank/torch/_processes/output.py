"""Holds back what a rank prints, so that ranks' output comes in the same order in every run."""

import os
import sys
import tempfile

_STDOUT, _STDERR = 1, 2
_CHUNK_BYTES = 1 << 20


class Output:
    def __init__(self) -> None:
        # Where both go to one terminal or file, they must keep their order.
        is_merged = sys.stdout is sys.__stdout__ and os.path.sameopenfile(_STDOUT, _STDERR)
        self._streams = [sys.stdout] if is_merged else [sys.stdout, sys.stderr]
        self._files = [tempfile.TemporaryFile() for _ in self._streams]  # noqa: SIM115
        self._relayed_bytes = [0] * len(self._files)
        self._is_line_open = [False] * len(self._files)

    def capture(self) -> None:
        """In the rank's process."""
        os.dup2(self._files[0].fileno(), _STDOUT)
        os.dup2(self._files[-1].fileno(), _STDERR)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        # What a rank printed before it hung or was killed must not be lost.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def relay(self) -> None:
        """In the command's process."""
        for index, (file, stream) in enumerate(zip(self._files, self._streams, strict=True)):
            while data := os.pread(file.fileno(), _CHUNK_BYTES, self._relayed_bytes[index]):
                self._relayed_bytes[index] += len(data)
                self._is_line_open[index] = not data.endswith(b"\n")
                stream.buffer.write(data)
                stream.flush()

    def close(self) -> None:
        self.relay()
        # A progress bar leaves its line open, and a report must start its own.
        if self._is_line_open[-1]:
            print(file=self._streams[-1], flush=True)
        for file in self._files:
            file.close()
