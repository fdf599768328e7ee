"""weft info and weft doctor with an RDMA device: the model of EFA, which both hosts see."""

import os
import sys

from hosts import DoctorsTest, main


class Rdma(DoctorsTest):
    def test_the_device_comes_first_and_works(self) -> None:
        device = self.weft("info", "--json").json["devices"][0]
        self.assertRegex(device["domain"], "-rdm$")
        self.assertIn("verbs", device["links"])
        self.assertIn(":", device["address"])
        checks = self.weft("doctor", "--json").checks
        for check in ("interface", "endpoint", "rdma"):
            self.assertEqual(checks[check]["verdict"], "ok", checks[check])

    def test_the_path_is_the_devices_own(self) -> None:
        self.firewall("b", "meta l4proto udp drop")
        self.assertEqual(self.examine().checks["messages"]["verdict"], "ok")
        self.assert_fails(self.examine({"FI_WEFT_AUTH_KEY": "sesame"}), 1, "the keys differ")

    def test_a_device_on_one_host_only(self) -> None:
        outcome = self.examine(on_b={"FI_WEFT_LINKS": "shm,udp"})
        self.assert_fails(outcome, 1, "only one is an RDMA device")


if __name__ == "__main__":
    if "TESTNET" in os.environ and "EFA_MODEL_SOCKET" not in os.environ:
        model = os.environ["WEFT_EFA_MODEL"]
        os.execv(model, [model, "--", sys.executable, *sys.argv])
    main()
