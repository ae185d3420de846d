"""Runs the scripts' package installation on pretend machines, whose PATH holds only stand-ins."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

COMMON = Path(__file__).resolve().parents[2] / "scripts" / "common.sh"

# The pretend apt knows the packages once the file named by NEEDS exists.
STAND_INS = {
    "id": 'echo "$USER_ID"',
    "nproc": "echo 1",
    "grep": '[ "$SYSTEM" = ubuntu ]',
    "dpkg-query": '[ "$4" = present ] && echo installed',
    "sudo": 'printf "sudo " >>"$HOME/log"; "$@"',
    "add-apt-repository": 'echo "enable $2" >>"$HOME/log"; : >"$HOME/universe"',
    "apt-get": """
        case $* in
          update*) echo update >>"$HOME/log"; : >"$HOME/lists" ;;
          *--simulate*) [ -e "$HOME/$NEEDS" ] ;;
          *) [ -e "$HOME/$NEEDS" ] && shift 6 && echo "install $*" >>"$HOME/log" ;;
        esac""",
}


class Installation(unittest.TestCase):
    def install(self, packages, user=0, system="debian", needs="log", without=None):
        """Returns the exit code, what was printed, and what was done."""
        with tempfile.TemporaryDirectory() as folder:
            home = Path(folder)
            (home / "log").touch()
            for name in ("dirname", "env"):
                (home / name).symlink_to(shutil.which(name))
            for name, body in STAND_INS.items():
                if name != without:
                    (home / name).write_text(f"#!/bin/sh\n{body}\n")
                    (home / name).chmod(0o755)
            script = f'set -euo pipefail; source "{COMMON}"; install_packages {packages}'
            result = subprocess.run(
                [shutil.which("bash"), "--norc", "-c", script],
                env=dict(PATH=folder, HOME=folder, USER_ID=str(user), SYSTEM=system, NEEDS=needs),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            return result.returncode, result.stdout, (home / "log").read_text().splitlines()

    def test_nothing_missing_needs_no_privileges(self):
        self.assertEqual(self.install("present other:env", user=1, without="sudo"), (0, "", []))

    def test_root_installs_what_is_missing_and_says_so(self):
        outcome = self.install("a present b:no-such-command")
        self.assertEqual(outcome, (0, "==> Installing with apt: a b\n", ["install a b"]))

    def test_a_user_on_a_fresh_machine_updates_through_sudo(self):
        code, _, done = self.install("a", user=1, needs="lists")
        self.assertEqual((code, done), (0, ["sudo update", "sudo install a"]))

    def test_universe_is_enabled_only_on_ubuntu(self):
        code, _, done = self.install("a", system="ubuntu", needs="universe")
        self.assertEqual((code, done), (0, ["update", "enable universe", "install a"]))
        code, _, done = self.install("a", needs="universe")
        self.assertEqual((code, done), (1, ["update"]))

    def test_a_user_without_sudo_is_told_what_to_ask_for(self):
        code, printed, done = self.install("a", user=1, without="sudo")
        self.assertEqual((code, done), (1, []))
        self.assertIn("apt-get install a", printed)


if __name__ == "__main__":
    unittest.main()
