"""Builds the package for other platforms on x86-64 Debian, and tests it as far as emulation allows.

It needs micromamba, and apt's package lists. All else is installed in PLATFORMS_DIR, or target/platforms.
Other options go to pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys

import arm64
import macos
import windows
import workspace

PLATFORMS = {"arm64": arm64, "windows": windows, "macos": macos}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=PLATFORMS, action="append", help="a platform to check")
    parser.add_argument("--all-tests", action="store_true", help="run every test, not a share")
    arguments, pytest_options = parser.parse_known_args()
    if arguments.all_tests:
        pytest_options.append("--one-in=1")
    for program in ["micromamba", "apt-get"]:
        if not shutil.which(program):
            sys.exit(f"{program} is required, and is not on PATH")

    # The profile of Cargo.toml is under test, so a developer's quicker settings must not replace it.
    for variable in [name for name in os.environ if name.startswith(("CARGO_PROFILE_", "CARGO_INCREMENTAL"))]:
        del os.environ[variable]
    workspace.copy_sources()
    failures = []
    for name in arguments.only or PLATFORMS:
        print(f"Checking {name}", flush=True)
        try:
            PLATFORMS[name].check(pytest_options)
        except (subprocess.CalledProcessError, workspace.CheckError) as error:
            failures.append(f"{name} failed: {error}")
    if failures:
        sys.exit("\n".join(failures))
    print("Every check passed")


if __name__ == "__main__":
    main()
