"""More wires between the rig's two hosts: two direct ones, and one through a router."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.rig import Rig

# Host a reaches this address of b through the router r, which has the bottleneck.
ROUTED_A, ROUTED_B = "10.78.1.1", "10.78.2.2"


def add_wire(rig: Rig, name: str, first: str, second: str, subnet: int) -> None:
    rig.shell(first, f"ip link add {name} type veth peer name {name} netns {rig.net.name}-{second}")
    for number, host in enumerate((first, second), start=1):
        address = f"10.78.{subnet}.{number}/24"
        rig.shell(host, f"ip address add {address} dev {name}; ip link set {name} up")


@contextmanager
def wires(rig: Rig) -> Iterator[None]:
    """They go again afterwards, since MPI needs each host to have only one interface."""
    router = f"{rig.net.name}-r"
    subprocess.run(["ip", "netns", "add", router], check=True)
    add_wire(rig, "near", "a", "r", 1)
    add_wire(rig, "far", "r", "b", 2)
    add_wire(rig, "one", "a", "b", 3)
    add_wire(rig, "two", "a", "b", 4)
    rig.shell("r", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    rig.shell("a", "ip route add 10.78.2.0/24 via 10.78.1.2 congctl cubic")
    rig.shell("b", "ip route add 10.78.1.0/24 via 10.78.2.1 congctl cubic")
    time.sleep(1)  # until the links report themselves as running
    try:
        yield
    finally:
        rig.shell("a", "ip link del near; ip link del one; ip link del two")
        rig.shell("b", "ip link del far")
        subprocess.run(["ip", "netns", "del", router], check=True)


def limit(rig: Rig, host: str, interface: str, queue: int) -> None:
    # With a smaller burst, tbf cuts GSO batches into packets, and a core cannot keep up.
    shape = f"tbf rate 1gbit burst 72kb limit {queue}"
    rig.shell(host, f"tc qdisc replace dev {interface} root {shape}")
