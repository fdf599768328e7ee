"""Runs an MPI job on two hosts through one fault of the network."""

import argparse
import re
import subprocess
from pathlib import Path

from mpi_rig import TESTNET, JobFailed, Mpi, Testnet, exit_as_test, expect, run_job


def firewall(verdict: str) -> str:
    rule = f"type filter hook input priority 0; ip dscp cs1 {verdict};"
    return f"PATH=$PATH:/usr/sbin:/sbin; nft 'table ip outage {{ chain in {{ {rule} }}; }}'"


def for_a_while(verdict: str, seconds: float) -> str:
    heal = f"(sleep {seconds}; nft delete table ip outage) >/dev/null 2>&1 &"
    return f"{firewall(verdict)} || exit; {heal}"


def run(fault: str, mpi: Mpi, net: Testnet) -> None:
    def job(command: str, **settings: str) -> str:
        launch = mpi.on_two_hosts(net, 2, [mpi.program("stream_through_outage"), command])
        # The mark spares the launcher's own connections.
        settings |= {"OMPI_MCA_mpi_yield_when_idle": "1", "FI_WEFT_DSCP": "CS1"}
        return run_job(mpi.weft_run() + launch, 90, settings)

    # These two outlast the time-outs of a program that is not an MPI rank.
    if fault == "rejects":
        expect("^all arrived in order", job(for_a_while("reject", 1.5)))
    elif fault == "cut":
        output = job(for_a_while("drop", 12))
        expect("^all arrived in order", output)
        expect(r"^weft: waiting for peer 10\.77\.0\.", output)
    else:
        subprocess.run([TESTNET, "exec", net.name, "b", "sh", "-c", firewall("drop")], check=True)
        try:
            job("true", FI_WEFT_PEER_TIMEOUT="1s", FI_WEFT_LINGER="100ms")
        except JobFailed as failure:
            expect(r"^weft: peer 10\.77\.0\..*did not answer for 1 s.*weft doctor", str(failure))
            if re.search("Segmentation|did not end", str(failure)):
                raise
        else:
            raise JobFailed("the job succeeded with no network")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("mpi")
    parser.add_argument("fault", choices=["rejects", "cut", "blocked"])
    arguments = parser.parse_args()
    run(arguments.fault, Mpi.find(arguments.build, arguments.mpi), Testnet.enter())


if __name__ == "__main__":
    exit_as_test(main)
