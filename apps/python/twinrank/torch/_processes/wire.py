"""Messages between the command and a rank: on a socket, with payloads in shared memory."""

import ctypes
import io
import mmap
import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

_ALIGNMENT_BYTES = 64
_CLOSE_ON_EXEC = 1


def make_memory_file() -> int:
    """Unlike /dev/shm, it has no small limit in a container. Conda lacks os.memfd_create."""
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"twinrank", _CLOSE_ON_EXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file


class Wire:
    """One end. The two ends take turns, and each has read all that it got before it sends."""

    def __init__(self, connection: Connection, memory_file: int) -> None:
        self.connection = connection
        self._memory_file = memory_file
        self._memory = memoryview(b"")
        self._used_bytes = 0

    def send(self, message: Any) -> None:
        """Copies each memoryview in the message into the shared memory."""
        spans: list[tuple[int, int]] = []

        def store(buffer: pickle.PickleBuffer) -> None:
            data, start = buffer.raw(), self._used_bytes
            spans.append((start, start + data.nbytes))
            self._used_bytes += data.nbytes + -data.nbytes % _ALIGNMENT_BYTES
            if data.nbytes:
                self._view(*spans[-1])[:] = data

        pickled = io.BytesIO()
        pickler = pickle.Pickler(pickled, protocol=5, buffer_callback=store)
        pickler.dispatch_table = {
            memoryview: lambda view: (memoryview, (pickle.PickleBuffer(view),))
        }
        pickler.dump(message)
        self.connection.send_bytes(pickle.dumps((pickled.getvalue(), spans)))

    def receive(self) -> Any:
        """Its buffers are views of the shared memory, and are valid until the next `send`."""
        pickled, spans = pickle.loads(self.connection.recv_bytes())
        self._used_bytes = 0
        return pickle.loads(pickled, buffers=[self._view(*span) for span in spans])

    def close(self) -> None:
        self.connection.close()
        os.close(self._memory_file)

    def _view(self, start: int, end: int) -> memoryview:
        if start == end:
            return memoryview(bytearray())
        if end > len(self._memory):
            # Pages that are never written take no memory.
            if end > os.fstat(self._memory_file).st_size:
                os.ftruncate(self._memory_file, max(2 * end, 1 << 20))
            self._memory = memoryview(mmap.mmap(self._memory_file, 0))
        return self._memory[start:end]
