"""A double of the MPI under the lanes, which takes every liberty that MPI's rules allow.

It keeps messages in order only where they share a destination and a tag. A send's buffer is read
at the last moment, a receive's is written at the last moment, any send may wait for its receiver,
and nothing moves unless it is polled.
"""

import collections
import random
import threading
import time

import numpy as np

from pycoll.transport.mpi.library import MPI


def _bytes_of(message):
    return np.frombuffer(message[0] if isinstance(message, tuple) else message, np.uint8)


class Network:
    """One rank's side of it, for all communicators."""

    def __init__(self, seed):
        self.rng = random.Random(f"{seed} {MPI.COMM_WORLD.rank}")
        self.unsent = collections.defaultdict(collections.deque)
        self.unwritten = []
        self.calls = collections.Counter()
        self.holds = lambda request: False  # whether a send or a receive must not move yet
        self.send_seconds = 0  # that starting a send takes
        self.longest = 0  # of the messages that were sent
        self.lock = threading.RLock()  # the progress thread polls too

    def poll(self):
        with self.lock:
            for stream, sends in list(self.unsent.items()):
                while sends and self.rng.random() < 0.3 and not self.holds(sends[0]):
                    sends.popleft().issue()
                if not sends:
                    del self.unsent[stream]
            self.unwritten = [receive for receive in self.unwritten if not receive.land()]

    def barrier(self):
        """As in MPI's own, requests move meanwhile."""
        request = MPI.COMM_WORLD.Ibarrier()
        while not request.Test():
            self.poll()

    def settle(self):
        for _ in range(20):
            for _ in range(20):
                self.poll()
            self.barrier()


class Send:
    def __init__(self, comm, message, peer, tag, synchronous):
        self.comm, self.data, self.peer, self.tag = comm, _bytes_of(message), peer, tag
        self.synchronous, self.request = synchronous, MPI.REQUEST_NULL

    def Start(self):
        assert self.Test(), "started while active"
        self.request, network = None, self.comm.network
        with network.lock:
            network.unsent[id(self.comm), self.peer, self.tag].append(self)
        network.longest = max(network.longest, len(self.data))
        if network.send_seconds:
            time.sleep(network.send_seconds)
        return self

    def issue(self):
        # Like programs, the lanes count on a very short send being buffered.
        waits = len(self.data) > 1024 and self.comm.network.rng.random() < 0.5
        send = self.comm.real.Issend if self.synchronous or waits else self.comm.real.Isend
        self.request = send(self.data.copy(), self.peer, self.tag)

    def Test(self):
        self.comm.network.poll()
        return self.request is not None and self.request.Test()

    def Free(self):
        assert self.Test(), "freed while active"


class Receive:
    def __init__(self, network, message, post, tag):
        self.network, self.data, self.post, self.tag = network, _bytes_of(message), post, tag
        self.request, self.status = None, MPI.Status()

    def Start(self):
        assert self.request is None, "started while active"
        self.room = np.empty(len(self.data) + 1, np.uint8)
        with self.network.lock:
            self.request, self.has_come = self.post(self.room), False
            self.network.unwritten.append(self)
        return self

    def land(self):
        if self.request is None:
            return True
        self.has_come = self.has_come or self.request.Test(self.status)
        if not self.has_come or self.network.rng.random() > 0.3 or self.network.holds(self):
            return False
        nbytes = self.status.Get_count()
        assert nbytes <= len(self.data), "a receive was too short"
        self.data[:nbytes], self.request = self.room[:nbytes], None
        return True

    def Test(self):
        self.network.poll()
        return self.request is None

    Get_status = Test

    def Cancel(self):
        if self.request is not None and not self.has_come:
            self.request.Cancel()

    def Wait(self):
        with self.network.lock:
            if self.request is not None:
                self.request.Wait()
            self.network.unwritten = [each for each in self.network.unwritten if each is not self]
            self.request = None

    def Free(self):
        assert self.request is None, "freed while active"


class Claimed:
    def __init__(self, network, message, tag):
        self.network, self.message, self.tag = network, message, tag

    def Irecv(self, message):
        return Receive(self.network, message, self.message.Irecv, self.tag).Start()


class Comm:
    def __init__(self, network, real):
        self.network, self.real, self.rank = network, real, real.rank

    def Send_init(self, message, peer, tag):
        return Send(self, message, peer, tag, False)

    def Isend(self, message, peer, tag):
        self.network.calls["Isend", tag] += 1
        return Send(self, message, peer, tag, False).Start()

    def Issend(self, message, peer, tag):
        return Send(self, message, peer, tag, True).Start()

    def Recv_init(self, message, peer, tag):
        return Receive(self.network, message, lambda room: self.real.Irecv(room, peer, tag), tag)

    def Irecv(self, message, peer, tag):
        return self.Recv_init(message, peer, tag).Start()

    def _misses(self, tag):
        self.network.calls["probe", tag] += 1
        self.network.poll()
        return self.network.rng.random() < 0.2

    def Iprobe(self, peer, tag, status=None):
        return not self._misses(tag) and self.real.Iprobe(peer, tag, status)

    def Improbe(self, peer, tag):
        message = None if self._misses(tag) else self.real.Improbe(peer, tag)
        return message and Claimed(self.network, message, tag)
