"""Only those that have a job's key get a connection, on either side."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import pycoll
from pycoll.launch import link, placement, rendezvous

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def listener():
    with contextlib.closing(rendezvous.Listener(1, for_other_hosts=True)) as made:
        yield made


def details_of(listener):
    """Its key, and its addresses on this host."""
    key, (name, (_, port), *_) = json.loads(
        bytes.fromhex(listener.variables()[rendezvous.VARIABLE])
    )
    return key, {"unix": name, "tcp": ("127.0.0.1", port)}


def attempt(listener, key, address):
    """The numbers that the listener accepts, and the rank's error."""
    os.environ[rendezvous.VARIABLE] = json.dumps([key, [address]]).encode().hex()
    with ThreadPoolExecutor(1) as thread:
        rank, accepted = thread.submit(rendezvous.connect, 7), {}
        while not rank.done():
            accepted.update(listener.accept(0.01))
    for connection in [*accepted.values(), *([] if rank.exception() else rank.result())]:
        connection.close()
    assert rendezvous.VARIABLE not in os.environ
    return list(accepted), rank.exception()


@pytest.mark.parametrize("way", ["unix", "tcp"])
def test_only_the_key_admits_and_a_silent_stranger_holds_nobody_up(listener, way):
    key, addresses = details_of(listener)
    with socket.socket(socket.AF_UNIX if way == "unix" else socket.AF_INET) as silent:
        silent.connect(addresses[way])
        accepted, error = attempt(listener, "00" * 32, addresses[way])
        assert not accepted and "cannot reach its caller" in str(error)
        assert attempt(listener, key, addresses[way]) == ([7], None)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_of_this_host_is_refused_even_with_the_key(listener):
    os.seteuid(65534)  # the listener was root's when it began to listen
    try:
        key, addresses = details_of(listener)
        accepted, error = attempt(listener, key, addresses["unix"])
    finally:
        os.seteuid(0)
    assert not accepted and "cannot reach its caller" in str(error)


def test_a_proof_that_is_passed_on_from_another_address_is_refused(listener):
    key, addresses = details_of(listener)

    def stand_between(server):
        with server.accept()[0] as rank, socket.create_connection(addresses["tcp"]) as caller:
            rank.sendall(link.read(caller, 32))
            caller.sendall(link.read(rank, 68))
            rank.sendall(caller.recv(32) or bytes(32))

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        between = thread.submit(stand_between, server)
        accepted, error = attempt(listener, key, server.getsockname())
        between.result()
    assert not accepted and isinstance(error, pycoll.Error) and "something else" in str(error)


@pytest.mark.parametrize("name", ["SLURM_JOB_ID", "PE_HOSTFILE", "PRTE_MCA_prte_default_hostfile"])
def test_a_launcher_may_know_of_other_hosts(monkeypatch, name):
    monkeypatch.setattr(os, "environ", {"PYTEST_CURRENT_TEST": ""})
    assert placement.is_local(None) and not placement.is_local("a:2")
    os.environ[name] = "1"
    assert not placement.is_local(None)


def test_a_job_on_one_host_opens_no_port():
    with contextlib.closing(rendezvous.Listener(1, for_other_hosts=False)) as local:
        _, addresses = json.loads(bytes.fromhex(local.variables()[rendezvous.VARIABLE]))
    assert [address[0] for address in addresses] == ["\0"]
