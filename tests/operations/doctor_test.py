"""weft doctor on one host."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hosts import PLUGIN, WEFT, HostsTest, Outcome, finish, main


class Host(HostsTest):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.script("mpiexec", "")

    def script(self, name: str, output: str) -> None:
        (self.folder / name).write_text(f"#!/bin/sh\nprintf '{output}'\n")
        (self.folder / name).chmod(0o755)

    def doctor(self, *options: str, command: str = WEFT, **variables: str) -> Outcome:
        """With the MPI that the test has made up."""
        path = f"{self.folder}:{os.environ['PATH']}"
        words = [command, "doctor", "--json", *options]
        return finish(self.start("a", words, PATH=path, **variables))

    def copy_of_command(self) -> tuple[str, Path]:
        """The copy, and where it will look for its plug-in."""
        (self.folder / "bin").mkdir()
        plugin = self.folder / PLUGIN.relative_to(Path(WEFT).parents[1])
        plugin.parent.mkdir(parents=True)
        return str(shutil.copy(WEFT, self.folder / "bin")), plugin

    def test_a_sound_host_passes_and_each_fault_has_a_fix(self) -> None:
        outcome = self.weft("doctor", "--json", FI_PROVIDER_PATH=str(PLUGIN.parent))
        self.assertEqual((outcome.status, outcome.json["ok"]), (0, True), outcome)
        for check in ("libfabric", "plugin", "plugin-path", "interface", "endpoint", "offload"):
            self.assertEqual(outcome.checks[check]["verdict"], "ok", outcome.checks[check])
        self.assertIn("eth0 (10.77.0.1, MTU 1500)", outcome.checks["interface"]["detail"])
        for entry in outcome.checks.values():
            self.assertEqual(entry["fix"] is None, entry["verdict"] in ("ok", "skip"), entry)

    def test_a_plugin_that_is_not_on_the_path(self) -> None:
        outcome = self.doctor(FI_PROVIDER_PATH=f"{self.folder}/it's mine")
        self.assert_fails(outcome, 1, "the plug-in is not on libfabric's path")
        fix = outcome.checks["plugin-path"]["fix"].split(", or ")[0]
        self.assertEqual(
            shlex.split(fix),
            ["export", f"FI_PROVIDER_PATH={PLUGIN.parent}:{self.folder}/it's mine"],
        )

    def test_a_plugin_that_is_missing_or_broken(self) -> None:
        command, plugin = self.copy_of_command()
        self.assert_fails(self.doctor(command=command), 1, f"cannot read the plug-in {plugin}")
        plugin.write_text("no library")
        self.assert_fails(self.doctor(command=command), 1, "cannot load the plug-in")

    def test_another_copy_on_the_path(self) -> None:
        command, plugin = self.copy_of_command()
        shutil.copy(PLUGIN, plugin)
        check = self.doctor(command=command, FI_PROVIDER_PATH=str(PLUGIN.parent)).checks
        self.assertIn(f"another copy of Weft: {PLUGIN}", check["plugin-path"]["detail"])

    def test_the_libfabric_that_the_mpi_loads(self) -> None:
        library = f"{self.folder}/libfabric.so.1"
        program = (
            "unsigned fi_version(void); int puts(const char*);"
            'int main(void) { puts("MPICH Version: 9\\nMPICH Device: ch4:ofi"); fi_version(); }'
        )
        for source, options in (
            ("unsigned fi_version(void) { return 1 << 16 | 11; }", ["-shared", "-o", library]),
            (program, ["-x", "none", library, "-o", f"{self.folder}/mpichversion"]),
        ):
            subprocess.run(["cc", "-x", "c", "-", *options], input=source, text=True, check=True)
        check = self.doctor().checks["mpi"]
        self.assertEqual(check["verdict"], "warn")
        self.assertIn(
            f"MPICH 9 loads libfabric 1.11 at {library}, which is too old", check["detail"]
        )

    def test_what_only_slows_weft_is_a_warning_unless_strict(self) -> None:
        self.script("ompi_info", "ompi:version:full:4.0.0\\nmca:pml:cm:x\\nmca:mtl:ofi:x\\n")
        poor = {"IFACE": "lo", "UDP_OFFLOAD": "no", "UDP_BUFFER": "512M", "LINKZ": "udp"}
        variables = {f"FI_WEFT_{name}": value for name, value in poor.items()}
        outcome = self.doctor(**variables, FI_PROVIDER="tcp", FI_PROVIDER_PATH=str(PLUGIN.parent))
        self.assertEqual(outcome.status, 0)
        for check, words in {
            "plugin-path": "FI_PROVIDER=tcp hides Weft",
            "settings": "FI_WEFT_LINKZ",
            "interface": "reaches no other host",
            "offload": "turned off",
            "mpi": "Open MPI 4.0.0 lacks btl/ofi",
        }.items():
            self.assertEqual(outcome.checks[check]["verdict"], "warn")
            self.assertIn(words, outcome.checks[check]["detail"])
        self.assertIn("net.core.rmem_max=536870912", outcome.checks["socket-buffers"]["fix"])
        self.assertEqual(self.doctor("--strict", FI_WEFT_IFACE="lo").status, 1)

    def test_a_setting_that_takes_jobs_off_weft(self) -> None:
        self.script("ompi_info", "ompi:version:full:4.1.9\\nmca:btl:ofi:x\\nmca:pml:weft:x\\n")
        check = self.doctor(OMPI_MCA_pml="ucx").checks["mpi"]
        self.assertEqual(check["verdict"], "warn")
        self.assertIn("OMPI_MCA_pml=ucx", check["detail"])

    def test_an_unknown_interface_and_an_mpich_without_libfabric(self) -> None:
        self.script("mpichversion", "MPICH Version: 4.0\\nMPICH Device:\\tch4:ucx\\n")
        outcome = self.doctor(FI_WEFT_IFACE="eth9")
        self.assert_fails(outcome, 1, "eth9")
        self.assertIn("ch4:ucx, which does not use libfabric", outcome.checks["mpi"]["detail"])
        for check in ("endpoint", "offload"):
            self.assertEqual(outcome.checks[check]["verdict"], "skip")

    def test_links_that_reach_no_other_host(self) -> None:
        check = self.doctor(FI_WEFT_LINKS="shm").checks["interface"]
        self.assertEqual(check["verdict"], "warn")
        self.assertIn("FI_WEFT_LINKS leaves out udp", check["detail"])

    def test_options_that_need_another_host(self) -> None:
        self.assert_fails(self.doctor("--port", "7000"), 2, "need --listen or a HOST")
        self.assert_fails(self.doctor("--listen", "--bind", "eth0"), 1, "'eth0' is an interface")

    def test_a_port_range_that_is_used_up(self) -> None:
        hold = (
            "import socket as s; k = s.socket(2, 2); k.bind(('', 7000)); print(flush=True); input()"
        )
        holder = self.start("a", [sys.executable, "-c", hold])
        assert holder.stdout is not None
        holder.stdout.readline()
        outcome = self.doctor(FI_WEFT_PORT_RANGE="7000-7000")
        self.assert_fails(outcome, 1, "every port of FI_WEFT_PORT_RANGE=7000-7000 is in use")


if __name__ == "__main__":
    main()
