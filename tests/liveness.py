"""Draws programs that MPI's rules make valid, and runs them. Each must end with the right data.

    pycoll run -n 3 -m tests.liveness FIRST_SEED [COUNT] [--show] [--haste FACTOR] [--remove]

A program depends only on its seed and the number of ranks. It is one list of steps, of which each
rank takes its own. A step may wait only for what this or an earlier step starts. So the earliest
step that is unfinished can always finish, provided that started work advances wherever its ranks
then wait. No send relies on buffering. The collectives come from `tests/differential.py`.
"""

import argparse
import contextlib
import dataclasses
import faulthandler
import itertools
import os
import random
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._runtime import detection
from pycoll._runtime import waits as long_waits
from pycoll._util import warnings
from tests.differential import COLLECTIVES, I_FORMS, Drawing
from tests.support import same

# Of int64, around the points where a message starts to travel another way. `None` is a scalar.
LENGTHS = [None, None, 0, 1, 5, 33, 500, 4096, 8192, 8193, 49_152, 50_000, 140_000, 300_000]
BURSTS = [(40, 4096), (150, None), (600, 256)]  # count and length: two of them fill a pipe
ENDINGS = ["wait", "wait", "test", "waitall", "testall", "waitany", "testany", "in a thread"]
VAIN_WAITS = ["barrier", "allreduce", "recv", "probe", "iprobe", "test", "waitany", "dup", "none"]
SETTINGS = [{}, {"progress": "thread"}, {"check": "strict"}, {"wait": "poll"}]
# A window has a part that is only read, one that is added to, and one for each post.
PART, POSTS = 9000, 4


class Step(NamedTuple):
    """The ranks, which are the world's, call this method of `Runner`."""

    ranks: tuple
    action: str
    arguments: tuple


class Message(NamedTuple):
    """`count` messages in a row. The peers are ranks of the communicator."""

    comm: int
    source: int
    dest: int
    tag: int
    count: int
    length: int | None

    def payload(self, index):
        first = 1_000_000 * self.tag + 1000 * index + self.source
        return first if self.length is None else np.arange(first, first + self.length)

    def verify(self, index, found):
        same(np.asarray(found), self.payload(index))


@dataclasses.dataclass(eq=False)
class Window:
    name: int
    total: list  # of what has been added, by rank
    posts: int = 0
    untaken: list = dataclasses.field(default_factory=list)  # the steps that wait for posts


@dataclasses.dataclass(eq=False)
class Group:
    """What the generator knows of a communicator."""

    name: int
    ranks: tuple
    guards: int = 0
    unsent: list = dataclasses.field(default_factory=list)  # messages, oldest first
    unreceived: list = dataclasses.field(default_factory=list)
    half_started: tuple | None = None  # a collective's name and kind, and who has yet to start it
    waits: list = dataclasses.field(default_factory=list)  # rank and name of each open request
    window: Window | None = None


class Generator:
    """Draws the steps of one thread. It starts with one communicator, and closes it at the end."""

    def __init__(self, rng, root, names, is_main):
        self.rng, self.names, self.is_main = rng, names, is_main
        self.root, self.groups, self.steps, self.threads = root, [root], [], []

    def program(self, length):
        self.draw(length)
        for thread in self.threads:
            self.add(thread.ranks, "join", thread.name)
        for group in self.rng.sample(self.groups, len(self.groups)):
            self.close(group)
        return self.steps

    def draw(self, length):
        weights = {self.message: 10, self.match: 6, self.complete: 7, self.collective: 6}
        weights |= {self.mpi4py: 5, self.window: 5, self.child: 3, self.late: 2, self.glance: 2}
        weights |= {self.sendrecv: 1, self.objects: 1, self.farm: 1, self.close_child: 1}
        weights |= {self.guard: 1, self.failure: 1.5, self.thread: 0.7 * self.is_main}
        for kind in self.rng.choices(list(weights), list(weights.values()), k=length):
            kind(self.rng.choices(self.groups, [len(g.ranks) ** 2 for g in self.groups])[0])

    def add(self, ranks, action, *arguments):
        self.steps.append(Step(tuple(ranks), action, arguments))

    def chance(self, probability):
        return self.rng.random() < probability

    def peers(self, group):
        """Two ranks of it, which are seldom the same."""
        size = len(group.ranks)
        if size == 1 or self.chance(0.05):
            return [self.rng.randrange(size)] * 2
        return self.rng.sample(range(size), 2)

    # Point to point. Each message has a tag of its own.

    def new_message(self, group, source, dest, bursts=False):
        shape = self.rng.choice(BURSTS) if bursts else (1, self.rng.choice(LENGTHS))
        return Message(group.name, source, dest, next(self.names), *shape)

    def message(self, group):
        message = self.new_message(group, *self.peers(group), self.chance(0.08))
        group.unsent.append(message)
        group.unreceived.append(message)
        first = self.rng.choice([self.send, self.receive])
        if message.source != message.dest and self.chance(0.3):
            self.keep_order(group, message)
            self.send(group, message, self.chance(0.7))
            self.receive(group, message, self.chance(0.7))
        else:
            first(group, message, False)

    def match(self, group):
        """Start the other half of a message. Only that half may block."""
        if halves := group.unsent + group.unreceived:
            message = self.rng.choice(halves)
            second = self.send if message in group.unsent else self.receive
            second(group, message, self.chance(0.7))

    def keep_order(self, group, message):
        """A pair's messages are sent in the order of their tags."""
        for older in list(group.unsent):
            if older[:3] == message[:3] and older.tag < message.tag and older in group.unsent:
                self.send(group, older, False)

    def send(self, group, message, blocks):
        self.keep_order(group, message)
        group.unsent.remove(message)
        self.add([group.ranks[message.source]], "send" if blocks else "isend", message)
        if not blocks:
            group.waits.append((group.ranks[message.source], -message.tag))

    def receive(self, group, message, blocks):
        group.unreceived.remove(message)
        source, tag = message.source, message.tag
        is_next = not any(m[:3] == message[:3] and m.tag < tag for m in group.unreceived)
        wish = self.rng.choice([(source, tag), (None, tag), (source, None if is_next else tag)])
        look = self.rng.choice([None, "probe", "iprobe"]) if blocks else None
        rank, has_out = group.ranks[message.dest], message.length is not None and self.chance(0.5)
        if look:
            self.add([rank], look, message, wish)
        self.add([rank], "recv" if blocks else "irecv", message, wish, has_out)
        if not blocks:
            group.waits.append((rank, tag))

    def match_all(self, group):
        while group.unsent or group.unreceived:
            self.match(group)

    def sendrecv(self, group):
        dests = self.rng.sample(range(len(group.ranks)), len(group.ranks))
        messages = [self.new_message(group, *pair) for pair in enumerate(dests)]
        for message in messages:
            self.keep_order(group, message)
        self.add(group.ranks, "sendrecv", messages)

    def objects(self, group):
        message = self.new_message(group, *self.peers(group))
        if message.source != message.dest:
            self.keep_order(group, message)
            self.add([group.ranks[message.source], group.ranks[message.dest]], "objects", message)

    def farm(self, group):
        """One rank takes a message from each other, with two wildcards. None else can come."""
        self.match_all(group)
        dest, *sources = self.rng.sample(range(len(group.ranks)), len(group.ranks))
        if sources:
            self.add(group.ranks, "farm", {s: self.new_message(group, s, dest) for s in sources})

    # Collectives and requests.

    def collective(self, group):
        """Some ranks start it now, and the rest at any time before the next one."""
        self.line_up(group)
        name = next(self.names)
        if self.chance(0.3):
            self.add(group.ranks, "collective", group.name, self.rng.choice(COLLECTIVES), name)
            return
        kind = self.rng.choice([*I_FORMS, "barrier"])
        early = self.rng.sample(group.ranks, self.rng.randint(1, len(group.ranks)))
        self.add(early, "icollective", group.name, kind, name)
        group.waits += [(rank, name) for rank in early]
        group.half_started = name, kind, [rank for rank in group.ranks if rank not in early]
        if self.chance(0.5):
            self.line_up(group)

    def line_up(self, group):
        """Afterwards all its ranks have started the same collectives."""
        if group.half_started:
            (name, kind, rest), group.half_started = group.half_started, None
            blocking = [rank for rank in rest if self.chance(0.6)]
            others = [rank for rank in rest if rank not in blocking]
            self.add(others, "icollective", group.name, kind, name)
            self.add(blocking, "collective", group.name, kind, name)
            group.waits += [(rank, name) for rank in others]

    def complete(self, group):
        unmatched = {message.tag for message in group.unsent + group.unreceived}
        unmatched.add(group.half_started and group.half_started[0])
        if ready := [wait for wait in group.waits if abs(wait[1]) not in unmatched]:
            rank, name = wait = self.rng.choice(ready)
            group.waits.remove(wait)
            self.add([rank], "complete", name, self.rng.choice(ENDINGS))

    def settle(self, group):
        """Afterwards no work is open on it."""
        self.line_up(group)
        self.match_all(group)
        while group.waits:
            self.complete(group)
        if group.window:
            self.steps += group.window.untaken
            group.window.untaken.clear()

    # What comes between.

    def glance(self, group):
        self.add([self.rng.choice(group.ranks)], "glance", group.name)

    def late(self, group):
        seconds = self.rng.choice([0.001] * 10 + [0.005] * 6 + [0.03] * 3 + [0.13])
        self.add([self.rng.choice(group.ranks)], self.rng.choice(["sleep", "compute"]), seconds)

    def mpi4py(self, group):
        message = self.new_message(group, *self.peers(group))
        if self.is_main and message.source != message.dest and self.chance(0.5):
            source, dest = group.ranks[message.source], group.ranks[message.dest]
            self.add([source, dest], "mpi4py_message", message._replace(source=source, dest=dest))
        elif self.is_main and self.chance(0.7):
            self.add(self.root.ranks, "mpi4py_barrier")
        else:
            self.line_up(group)
            self.add(group.ranks, "mpi4py_allreduce", group.name)

    # Windows.

    def window(self, group):
        if not (window := group.window):
            self.line_up(group)
            group.window = Window(next(self.names), [0] * len(group.ranks))
            self.add(group.ranks, "open_window", group.name)
            return
        (origin, target), length = self.peers(group), self.rng.choice([1, 100, PART])
        ranks, kind = [group.ranks[origin]], self.rng.choice(["read", "add", "post", "take"])
        if kind == "add":
            window.total[target] += (amount := next(self.names))
            self.add(ranks, "add", group.name, target, amount, self.chance(0.5))
        elif kind == "post" and window.posts < POSTS:
            message = Message(group.name, origin, target, next(self.names), 1, length)
            self.add(ranks, "post", message, window.posts)
            window.untaken.append(Step((group.ranks[target],), "take", (message, window.posts)))
            window.posts += 1
        elif kind == "take" and window.untaken:
            self.steps.append(window.untaken.pop())
        else:
            self.add(ranks, "read", group.name, target, length)

    # Communicators and threads.

    def dup(self, group):
        self.line_up(group)
        child = Group(next(self.names), group.ranks)
        self.add(group.ranks, "dup", group.name, child.name)
        return child

    def child(self, group):
        self.line_up(group)
        if self.chance(0.4):
            self.groups.append(self.dup(group))
        elif self.chance(0.1):
            self.groups.append(child := Group(next(self.names), group.ranks))
            self.add(group.ranks, "wrap", group.name, child.name, self.rng.choice(SETTINGS))
        else:
            colors = {rank: self.rng.choice([0, 0, 0, 1, 1, None]) for rank in group.ranks}
            order, children = self.rng.sample(group.ranks, len(group.ranks)), {}
            for color in (0, 1):
                if ranks := tuple(rank for rank in order if colors[rank] == color):
                    self.groups.append(Group(next(self.names), ranks))
                    children[self.groups[-1].name] = ranks
            self.add(group.ranks, "split", group.name, children)

    def close_child(self, group):
        if group is not self.root and not group.guards:
            self.close(group)

    def close(self, group):
        self.settle(group)
        if group.window:
            self.add(group.ranks, "close_window", group.name, group.window.total)
        self.add(group.ranks, "close", group.name)
        self.groups.remove(group)

    def thread(self, group):
        """It runs a program of its own on a dup, beside the steps that follow."""
        self.threads.append(child := self.dup(group))
        steps = Generator(self.rng, child, self.names, False).program(self.rng.randint(3, 12))
        self.add(group.ranks, "thread", child.name, steps)

    # Guards.

    def guard(self, group):
        self.line_up(group)
        outer, self.steps = self.steps, []
        group.guards += 1
        self.draw(self.rng.randint(0, 5))
        group.guards -= 1
        self.line_up(group)
        body, self.steps = self.steps, outer
        self.add(self.root.ranks, "guard", group.name, body)

    def failure(self, outer):
        """One rank raises in nested guards, while its peers wait for it on some communicator.

        Work that is open on the communicators which the block does not use must outlive it.
        """
        within = [group for group in self.groups if set(group.ranks) <= set(outer.ranks)]
        guarded = [outer, *self.rng.choices(within, k=self.rng.randint(0, 2))]
        awaited = self.rng.choice(within)
        for group in dict.fromkeys([*guarded, awaited]):
            self.settle(group)
            if group.window:  # a failure would drop the writes that are on their way
                self.add(group.ranks, "collective", group.name, "barrier", 0)
        before = [
            (self.rng.choice([*guarded, awaited]).name, self.rng.choice(I_FORMS), next(self.names))
            for _ in range(self.rng.randint(0, 2))
        ]
        waits = {rank: self.rng.choice(VAIN_WAITS) for rank in awaited.ranks}
        # Those that wait in a collective must agree on it.
        collective = self.rng.choice(["barrier", "allreduce", "dup"])
        for rank, wait in waits.items():
            waits[rank] = collective if wait in ("barrier", "allreduce", "dup") else wait
        if any(wait == collective for wait in waits.values()) and awaited in guarded:
            waits = {rank: collective if wait == "none" else wait for rank, wait in waits.items()}
        waits[self.rng.choice(awaited.ranks)] = "raise"
        names = [group.name for group in guarded]
        self.add(outer.ranks, "failure", names, before, awaited.name, waits)


def draw(seed, size):
    rng, root = random.Random(f"{seed} on {size}"), Group(0, tuple(range(size)))
    return Generator(rng, root, itertools.count(1), True).program(rng.randint(10, 45))


def poll(look):
    while not (found := look()):
        os.sched_yield()  # there may be more ranks than cores
    return found


class Runner:
    """Takes one rank's steps, in one thread. Communicators and requests go by their names."""

    def __init__(self, comms, plain, on_error):
        self.comms, self.plain, self.rank, self.on_error = comms, plain, plain.rank, on_error
        self.open = {}  # for each name, its requests and the checks of their results
        self.windows, self.threads, self.step = {}, {}, None

    def run(self, steps):
        for step in steps:
            if self.rank in step.ranks:
                self.step = step
                try:
                    getattr(self, step.action)(*step.arguments)
                except Exception:
                    self.on_error()
        self.step = None

    def whereabouts(self):
        runners = [self, *(runner for runner, _ in list(self.threads.values()))]
        return [f"{r.step.action}{r.step.arguments!r:.300}" for r in runners if r.step]

    # Point to point.

    def send(self, message):
        for index in range(message.count):
            x = message.payload(index)
            self.comms[message.comm].send(x, message.dest, message.tag)
            x *= 0  # the array is the program's again

    def isend(self, message):
        def verify(found):
            assert found is None

        comm = self.comms[message.comm]
        self.open[-message.tag] = [
            (comm.isend(message.payload(index), message.dest, message.tag), verify)
            for index in range(message.count)
        ]

    def recv(self, message, wish, has_out):
        for index in range(message.count):
            out = np.zeros(message.length, int) if has_out else None
            found, status = self.comms[message.comm].recv(*wish, out=out, return_status=True)
            assert status[:2] == (message.source, message.tag) and (found is out or not has_out)
            message.verify(index, found)

    def irecv(self, message, wish, has_out):
        comm, self.open[message.tag] = self.comms[message.comm], []
        for index in range(message.count):
            request = comm.irecv(*wish, out=np.zeros(message.length, int) if has_out else None)
            self.open[message.tag].append((request, lambda x, i=index: message.verify(i, x)))

    def probe(self, message, wish):
        assert self.comms[message.comm].probe(*wish)[:2] == (message.source, message.tag)

    def iprobe(self, message, wish):
        status = poll(lambda: self.comms[message.comm].iprobe(*wish))
        assert status[:2] == (message.source, message.tag)

    def sendrecv(self, messages):
        comm = self.comms[messages[0].comm]
        sent, coming = messages[comm.rank], next(m for m in messages if m.dest == comm.rank)
        tags = {"sendtag": sent.tag, "recvtag": coming.tag}
        coming.verify(0, comm.sendrecv(sent.payload(0), sent.dest, coming.source, **tags))

    def objects(self, message):
        comm = self.comms[message.comm]
        if comm.rank == message.source:
            comm.send_object({"payload": message.payload(0)}, message.dest, message.tag)
        else:
            message.verify(0, comm.recv_object(None, message.tag)["payload"])

    def farm(self, messages):
        comm = self.comms[next(iter(messages.values())).comm]
        if mine := messages.get(comm.rank):
            self.send(mine)
            assert comm.recv(mine.dest, mine.tag) == comm.rank
            return
        left = dict(messages)
        while left:
            found, status = comm.recv(return_status=True)
            left.pop(status.source).verify(0, found)
        for source, message in messages.items():
            comm.send(source, source, message.tag)

    # Collectives and requests.

    def collective(self, comm, kind, seed):
        if kind == "barrier":
            self.comms[comm].barrier()
        else:
            getattr(Drawing(self.comms[comm], False, seed), kind)()

    def icollective(self, comm, kind, seed):
        self.open[seed] = []
        if kind == "barrier":
            self.open[seed].append((self.comms[comm].ibarrier(), lambda found: same(found, None)))
        else:
            getattr(Drawing(self.comms[comm], False, seed, self.open[seed]), kind)()

    def complete(self, name, ending):
        requests = [request for request, _ in self.open[name]]
        if ending in ("waitany", "testany"):
            self.complete_among_all(name, ending)
        elif ending == "test":
            for request in requests:
                poll(request.test)
        elif ending == "testall":
            poll(lambda: pycoll.testall(requests))
        elif ending == "waitall":
            pycoll.waitall(requests)
        elif ending == "in a thread":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(pycoll.waitall, requests).result()
        for request, verify in self.open.pop(name):
            verify(request.wait())

    def complete_among_all(self, name, ending):
        """The list also holds requests that cannot complete yet."""
        entries = [(key, *entry) for key, found in self.open.items() for entry in found]
        requests = [request for _, request, _ in entries]
        while self.open[name]:
            if ending == "waitany":
                index, found = pycoll.waitany(requests)
            else:
                index, found = poll(lambda: pycoll.testany(requests))
            key, request, verify = entries[index]
            verify(found)
            self.open[key].remove((request, verify))

    # What comes between.

    def glance(self, comm):
        self.comms[comm].iprobe()
        pycoll.testall([request for found in self.open.values() for request, _ in found])

    def sleep(self, seconds):
        time.sleep(seconds)

    def compute(self, seconds):
        """It holds the GIL."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    def mpi4py_barrier(self):
        self.plain.Barrier()

    def mpi4py_message(self, message):
        if self.rank == message.source:
            self.plain.ssend(message.payload(0), message.dest)
        else:
            message.verify(0, self.plain.recv(source=message.source))

    def mpi4py_allreduce(self, comm):
        comm, total = self.comms[comm], np.zeros(1, int)
        comm.mpi.Allreduce(np.array([1 << comm.rank]), total)
        assert total == (1 << comm.size) - 1

    # Windows.

    def open_window(self, name):
        comm = self.comms[name]
        self.windows[name] = window = comm.window((2 + POSTS) * PART, int)
        window.array[:PART] = np.arange(PART) + comm.rank
        comm.barrier()

    def read(self, comm, target, length):
        found = np.zeros(length, int)
        self.windows[comm].read(target, found)
        same(found, np.arange(length) + target)

    def add(self, comm, target, amount, flushes):
        self.windows[comm].write_reduce(target, np.full(PART, amount), at=PART)
        if flushes:
            self.windows[comm].flush()

    def post(self, message, index):
        self.windows[message.comm].write(message.dest, message.payload(0), at=(2 + index) * PART)
        self.windows[message.comm].post(message.dest, index)

    def take(self, message, index):
        self.windows[message.comm].wait(message.source, index)
        message.verify(0, self.windows[message.comm].array[(2 + index) * PART :][: message.length])

    def close_window(self, name, totals):
        with self.windows.pop(name) as window:
            self.comms[name].barrier()
            same(window.array[PART : 2 * PART], np.full(PART, totals[self.comms[name].rank]))

    # Communicators and threads.

    def dup(self, parent, child):
        self.comms[child] = self.comms[parent].dup()

    def wrap(self, parent, child, settings):
        self.comms[child] = pycoll.Communicator(self.comms[parent].mpi, **settings)

    def split(self, parent, children):
        for name, ranks in children.items():
            if self.rank in ranks:
                self.comms[name] = child = self.comms[parent].split(name, ranks.index(self.rank))
                assert (child.rank, child.size) == (ranks.index(self.rank), len(ranks))
                return
        assert self.comms[parent].split(None) is None

    def close(self, comm):
        self.comms.pop(comm).close()

    def thread(self, comm, steps):
        runner = Runner({comm: self.comms.pop(comm)}, self.plain, self.on_error)
        self.threads[comm] = runner, threading.Thread(target=runner.run, args=[steps])
        self.threads[comm][1].start()

    def join(self, comm):
        self.threads[comm][1].join()

    # Guards.

    def guard(self, comm, body):
        step = self.step
        with self.comms[comm].guard() if comm in self.comms else contextlib.nullcontext():
            self.run(body)
            self.step = step._replace(action="the end of guard")

    def failure(self, guarded, before, awaited, waits):
        wait, outer = waits.get(self.rank, "none"), self.comms[guarded[0]]
        try:
            with contextlib.ExitStack() as stack:
                for name in guarded:
                    if name in self.comms:
                        stack.enter_context(self.comms[name].guard())
                for name, kind, seed in before:
                    if name in self.comms:
                        self.collective(name, kind, seed)
                if wait == "raise":
                    # Nobody receives it. If it outlived the guard, a wildcard would find it.
                    outer.isend(-1, (outer.rank + 1) % outer.size, 1)
                    raise KeyError("drawn to fail")
                if wait != "none":
                    self.wait_in_vain(self.comms[awaited], wait)
                    raise AssertionError(f"the {wait} ended without the rank that raised")
        except (KeyError, pycoll.PeerError) as error:
            if isinstance(error, KeyError) != (wait == "raise") or "drawn to" not in str(error):
                raise
        else:
            raise AssertionError("the guard ended well, though a rank raised")

    def wait_in_vain(self, comm, wait):
        unsent = {"tag": 0}
        {
            "barrier": comm.barrier,
            "allreduce": lambda: comm.allreduce(np.ones(50_000)),
            "dup": comm.dup,
            "recv": lambda: comm.recv(**unsent),
            "probe": lambda: comm.probe(**unsent),
            "iprobe": lambda: poll(lambda: comm.iprobe(**unsent)),
            "test": lambda: poll(comm.irecv(**unsent).test),
            "waitany": lambda: pycoll.waitany([comm.irecv(**unsent)]),
        }[wait]()


def without_one_call(steps, rng):
    """One rank leaves out one of its steps."""
    local = ("sleep", "compute", "glance", "join", "guard", "thread", "failure")
    at = rng.choice([i for i, step in enumerate(steps) if step.ranks and step.action not in local])
    absent = rng.choice(steps[at].ranks)
    rest = steps[at]._replace(ranks=tuple(rank for rank in steps[at].ranks if rank != absent))
    return [*steps[:at], rest, *steps[at + 1 :]]


def hasten(factor):
    """So that pycoll looks for deadlocks even in the short waits of these programs."""
    for module in (long_waits, detection):
        for name in [name for name in vars(module) if name.endswith("_SECONDS")]:
            setattr(module, name, getattr(module, name) / factor)


def run(world, plain, seed, limit, removes=False):
    """A failure or a hang ends the job, after each rank has said where it is."""

    def report(what, details=""):
        names = ("PYCOLL_TRANSPORT", "PYCOLL_PRETEND_HOSTS")
        variables = "".join(f"{name}={os.environ[name]} " for name in names if name in os.environ)
        lines = [f"seed {seed} {what} on rank {plain.rank}, in:", *runner.whereabouts()]
        lines.append(
            f"repeat it by: {variables}pycoll run -n {plain.size} -m tests.liveness {seed}"
        )
        os.write(2, ("\n  ".join(lines) + "\n" + details).encode())
        if not details:
            faulthandler.dump_traceback()
        time.sleep(1)
        os._exit(1)

    runner = Runner({}, plain, lambda: report("failed", traceback.format_exc()))
    watchdog = threading.Timer(limit, report, ["hung"])
    watchdog.daemon, watchdog.name = True, "pycoll time limit"  # or it might end a deadlock
    if removes:  # `--check` would take that thread for one of the program's
        signal.alarm(round(limit))
    else:
        watchdog.start()
    runner.comms[0] = world.dup()
    steps = draw(seed, plain.size)
    runner.run(without_one_call(steps, random.Random(seed)) if removes else steps)
    world.barrier()  # so that all ranks blame the same seed
    watchdog.cancel()


def show(steps, indent=""):
    for ranks, action, arguments in steps:
        has_body = action in ("guard", "thread")
        if ranks:
            print(f"{indent}{list(ranks)} {action}", *arguments[: 1 if has_body else None])
        if has_body:
            show(arguments[1], indent + "    ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--limit", type=float, default=30, help="seconds for one program")
    parser.add_argument("--show", action="store_true", help="print each program before it runs")
    parser.add_argument("--haste", type=float, default=1, help="look for deadlocks so much sooner")
    parser.add_argument("--remove", action="store_true", help="one rank leaves out one call")
    options = parser.parse_args()
    hasten(options.haste)
    if options.remove:
        warnings.WARN_SECONDS = options.limit / 2
    world, plain = pycoll.world(), MPI.COMM_WORLD
    for seed in range(options.first_seed, options.first_seed + options.count):
        if options.show and plain.rank == 0:
            show(draw(seed, plain.size))
            sys.stdout.flush()
        run(world, plain, seed, options.limit, options.remove)
    if plain.rank == 0:
        print(f"{options.count} programs ended on {plain.size} ranks")


if __name__ == "__main__":
    main()
