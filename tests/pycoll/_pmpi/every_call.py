"""A program in plain mpi4py that uses each way to communicate, and prints what came of it."""

import pickle
import sys
import threading
import time

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import Prequest, Request

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size
CASES = []


def case(function):
    CASES.append(function)
    return function


def mine(count=5, dtype="f8"):
    return (np.arange(count) + 100 * rank).astype(dtype)


def told(status, datatype=MPI.DOUBLE):
    return status.source, status.tag, status.Get_count(datatype), status.Is_cancelled()


def refusal(function, *arguments):
    try:
        function(*arguments)
    except MPI.Exception as error:
        return error.Get_error_class()
    except Exception as error:
        return type(error).__name__


@case
def sends():
    MPI.Attach_buffer(bytearray(4 << 20))
    for count in (0, 3, 100_000):
        for name in ("Send", "Ssend", "Bsend", "Rsend", "Isend", "Issend", "Ibsend", "Irsend"):
            into, status = np.zeros(count + 1), MPI.Status()
            request = world.Irecv(into, left, 7)
            world.Barrier()
            sent = getattr(world, name)(mine(count), right, tag=7)
            yield (
                request.Wait(status),
                sent and sent.Wait(),
                bool(request),
                told(status),
                into.sum(),
            )
    MPI.Detach_buffer()


@case
def exchanges():
    x, status = mine(6, "i4"), MPI.Status()
    world.Sendrecv_replace(x, right, 3, status=status)
    yield x.tolist(), told(status, MPI.INT)
    column, grid = MPI.DOUBLE.Create_vector(3, 1, 4).Commit(), mine(12).reshape(3, 4)
    into = np.zeros((3, 4))
    world.Sendrecv([grid, 1, column], right, 1, [into, 1, column], left, 1, status)
    yield into.tolist(), told(status, column)
    world.Sendrecv(None, MPI.PROC_NULL, 0, into, MPI.PROC_NULL, 4, status)
    yield into.tolist(), told(status)
    yield world.sendrecv({"from": rank}, right, 2, source=left, status=status), status.tag
    yield world.recv(source=MPI.PROC_NULL), world.send(lambda: 0, MPI.PROC_NULL)


@case
def lists():
    for method in ("waitall", "testall", "waitany", "testany", "waitsome", "testsome"):
        requests = [world.irecv(source=peer, tag=5) for peer in range(size)] + [MPI.REQUEST_NULL]
        requests.append(MPI.COMM_SELF.irecv())
        sends = [world.isend([rank] * peer, peer, 5) for peer in range(size)]
        sends.append(MPI.COMM_SELF.isend("own", 0))
        found = {}
        while any(requests):
            result = getattr(Request, method)(requests)
            if method.endswith("any") and result[0] != MPI.UNDEFINED:
                found[result[0]] = result[-1]
            elif method.endswith("some"):
                found.update(zip(*result, strict=True))
            elif method == "waitall" or result[0] is True:
                found = dict(enumerate(result if method == "waitall" else result[1]))
        statuses = []
        yield sorted(found.items()), Request.Waitall(sends, statuses), len(statuses)
        yield getattr(Request, method)(requests), isinstance(sends[0], Request)
        yield [getattr(Request, method.capitalize())(sends), sends[0] == MPI.REQUEST_NULL]


@case
def persistent():
    x, into, total = mine(), np.zeros(5), np.zeros(5)
    requests = [world.Recv_init(into, left, 2), world.Send_init(x, right, 2)]
    requests.append(world.Allreduce_init(x, total))
    for _ in range(3):
        Prequest.Startall(requests)
        statuses = [MPI.Status()]
        Request.Waitall(requests, statuses)
        yield into.tolist(), total.tolist(), told(statuses[0]), all(requests)
        x += 1
    yield [(isinstance(r, Prequest), r.Test(), r.Free(), bool(r)) for r in requests]


@case
def probes():
    status, into = MPI.Status(), np.zeros(9)
    sends = [world.Isend(mine(2 + tag), right, tag) for tag in range(3)]
    sends.append(world.isend("word", right, 9))
    yield world.Probe(left, 2, status), told(status), world.Iprobe(left, 77)
    while not world.Iprobe(tag=1, status=status):
        pass
    message = world.Mprobe(status=status)
    yield told(status), isinstance(message, MPI.Message)
    world.Recv(into, status=status)
    yield told(status), into.tolist(), message.Recv(into), into.tolist(), bool(message)
    while (message := MPI.Message.Iprobe(world, left, 2)) is None:
        pass
    yield message.Irecv(into).Wait(), into.tolist(), world.mprobe(left).recv()
    Request.Waitall(sends)


@case
def cancelling():
    into, status = np.zeros((3, 5)), MPI.Status()
    requests = [world.Irecv(row, left, 4) for row in into]
    requests[1].Cancel()
    requests[1].Wait(status)
    world.Barrier()
    Request.Waitall(
        [requests[0], requests[2], *(world.Isend(mine() + n, right, 4) for n in (1, 2))]
    )
    yield status.Is_cancelled(), into.tolist()


@case
def a_synchronous_send_waits_for_its_receive():
    request = world.Issend(mine(), right, 8)
    early = [request.Test() for _ in range(20)]
    world.Barrier()
    world.Recv(np.zeros(5), left, 8)
    yield any(early), request.Wait()


@case
def mistakes():
    x = mine()
    yield refusal(world.Send, x, size), refusal(world.Isend, x, right, -5)
    yield refusal(world.Recv, x, size), refusal(world.Irecv, b"read only", left)
    yield refusal(world.Send, [1, 2, 3, 4, 5], right), refusal(world.Ibcast, x, size)
    request = world.Isend(x, right)
    yield refusal(world.Recv, [np.zeros(5), 2], left), request.Wait()


@case
def collectives():
    counts = [1 + peer for peer in range(size)]
    ragged, even, part = [mine(sum(counts)), counts], mine(2 * size), mine(1 + rank)
    calls = {
        "bcast": lambda out: (mine(), 1),
        "scatter": lambda out: (even, out[:2], 1),
        "scatterv": lambda out: (ragged if rank == 0 else None, out[: 1 + rank]),
        "gather": lambda out: (mine(2), out[: 2 * size], 1),
        "gatherv": lambda out: (part, [out, counts] if rank == 0 else None),
        "allgather": lambda out: (MPI.IN_PLACE, even),
        "allgatherv": lambda out: (part, [out, counts]),
        "alltoall": lambda out: (even, out[: 2 * size]),
        "alltoallv": lambda out: (ragged, [out, [1 + rank] * size]),
        "alltoallw": lambda out: [
            [x, [2] * size, range(0, 16 * size, 16), [MPI.DOUBLE] * size] for x in (even, out)
        ],
        "reduce": lambda out: (mine(), out[:5], MPI.MAX, 1),
        "allreduce": lambda out: (MPI.IN_PLACE, mine()),
        "scan": lambda out: (mine(), out[:5]),
        "reduce_scatter_block": lambda out: (even, out[:2]),
        "reduce_scatter": lambda out: (ragged[0], out[: 1 + rank], counts),
        "barrier": lambda out: (),
    }
    for name, arguments_for in calls.items():
        arguments = arguments_for(out := np.zeros(size * size + 5))
        request = getattr(world, f"I{name}")(*arguments)
        while not request.Test():
            pass
        yield name, out.tolist(), [x.tolist() for x in arguments if isinstance(x, np.ndarray)]


@case
def collectives_that_mpi_runs():
    def add(source, into, datatype):
        np.frombuffer(into)[:] += np.frombuffer(source)

    op, total = MPI.Op.Create(add, commute=True), np.zeros(5)
    long, into = mine(100_000), np.zeros(100_000)
    receive = world.Irecv(into, left)
    world.Send(long, right)  # which ends only if its receiver answers from within the next call
    world.Allreduce(mine(), total, op)
    yield total.tolist(), receive.Wait(), into.sum(), len(world.allreduce([rank] * 50_000))


@case
def children():
    half, ring = world.Split(rank % 2, -rank), world.Create_cart([size], [True])
    yield half.sendrecv(rank, (half.rank + 1) % half.size), isinstance(ring, MPI.Cartcomm)
    line = world.Create_cart([size])
    graph = world.Create_dist_graph_adjacent([left], [right])
    for comm in (line, graph):
        into = np.zeros((comm.indegree, 2))
        wildcard = comm.Irecv(np.zeros(1))
        comm.Neighbor_allgather(mine(2), into)
        yield into.tolist(), comm.neighbor_alltoall([rank] * comm.outdegree)
        comm.Ineighbor_alltoall(mine(2 * comm.outdegree), into).Wait()
        yield into.tolist(), wildcard.Test(), wildcard.Cancel(), wildcard.Wait()
    for comm in (half, ring, line, graph):
        comm.Free()


@case
def a_listening_thread():
    heard = []
    listener = threading.Thread(target=lambda: heard.append(world.recv(source=left, tag=6)))
    listener.start()
    world.Barrier()
    world.send(rank, right, 6)
    listener.join()
    yield heard


@case
def a_thread_serves_during_a_blocking_collective():
    def serve():
        time.sleep(0.02)
        world.send(world.recv(source=1) + 1, 1)

    for collective in (world.Barrier, lambda: world.allreduce(rank), lambda: world.Dup().Free()):
        server = threading.Thread(target=serve if rank == 0 else None)
        server.start()
        yield world.sendrecv(5, 0, source=0) if rank == 1 else None, collective()
        server.join()


@case
def persistent_collectives_start_in_any_order():
    totals = np.zeros((2, 5))
    requests = [world.Allreduce_init(mine() * 7**n, totals[n]) for n in range(2)]
    for request in requests[:: -1 if rank else 1]:
        request.Start()
    Request.Waitall(requests)
    yield totals.tolist(), [request.Free() for request in requests]


@case
def a_freed_receive_fills_its_buffer():
    into, other = np.zeros((2, 5)), world.Dup()
    world.Irecv(into[0], left, 1).Free()
    request = other.Recv_init(into[1], left)
    request.Start()
    request.Free()
    world.Ssend(mine(), right, 1)
    other.Ssend(mine() + 1, right)
    other.Free()
    world.sendrecv(0, right, 2, source=left, recvtag=2)
    yield into.tolist()


@case
def freeing_waits_for_nobody_and_spares_requests():
    for comm in (world.Dup(), world.Create_cart([size])):
        if rank:
            world.recv(source=rank - 1)
        comm.Free()
        if right:
            world.send(None, right)
    comm, into = world.Dup(), np.zeros((2, 5))
    requests = [comm.Irecv(into[0], left, 1), comm.Isend(mine(), right, 1)]
    later = [comm.Recv_init(into[1], left, 2), comm.Send_init(mine() + 1, right, 2)]
    comm.Free()
    for _ in range(2):
        world.Dup().Free()
    Prequest.Startall(later)
    Request.Waitall(requests + later)
    yield into.tolist(), [request.Free() for request in later], refusal(comm.Send, into, right)


@case
def a_datatype_may_be_freed_once_posted():
    spaced, into = MPI.DOUBLE.Create_vector(2, 1, 2).Commit(), np.zeros((2, 4))
    once = world.Irecv([into[0], 1, spaced], left)
    later = [
        world.Recv_init([into[1], 1, spaced], left),
        world.Send_init([mine(), 1, spaced], right),
    ]
    spaced.Free()
    world.Send(mine(2), right)
    Prequest.Startall(later)
    Request.Waitall([once, *later])
    yield into.tolist(), [request.Free() for request in later]


@case
def a_receive_goes_on_in_windows_and_files():
    window = MPI.Win.Allocate(8, comm=world)
    file = MPI.File.Open(world, f"{sys.argv[1]}.file", MPI.MODE_CREATE | MPI.MODE_WRONLY)
    for call in (window.Fence, lambda: file.Write_at_all(40 * rank, mine()), file.Close):
        into = np.zeros(100_000)
        request = world.Irecv(into, 1) if rank == 0 else MPI.REQUEST_NULL
        if rank == 1:
            time.sleep(0.02)
            world.Ssend(mine(100_000), 0)
        yield call(), request.Wait(), into.sum()
    yield window.free(), bool(window), bool(file)


@case
def odd_requests_and_messages():
    class Mine(Request):
        def finish(self):
            return self.Wait()

    idle, into = MPI.COMM_SELF.Recv_init(np.zeros(1), 0), np.zeros(5)
    receive, send = world.Irecv(into, left), Mine(world.Isend(mine(), right))
    if MPI.Get_version() >= (4, 1):
        yield Request.Waitany([idle, receive])
    yield receive.Wait(), idle.Free(), into.tolist(), receive.py2f() == MPI.REQUEST_NULL.py2f()
    yield isinstance(send, Mine), bool(send), send.finish(), bool(send)
    yield world.Mprobe(MPI.PROC_NULL) == MPI.MESSAGE_NO_PROC, world.mprobe(MPI.PROC_NULL).recv()


if __name__ == "__main__":
    results = {}
    for function in CASES:
        results[function.__name__] = list(function())
        world.Barrier()
    with open(f"{sys.argv[1]}.{rank}", "wb") as file:
        pickle.dump(results, file)
