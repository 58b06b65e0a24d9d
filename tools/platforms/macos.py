"""macOS on Apple silicon: linked with Zig, and not run."""

import re

import workspace

TARGET = "aarch64-apple-darwin"


def check(_pytest_options: list[str]) -> None:
    wheel = workspace.build_wheel(TARGET, ["macosx_14_0_arm64"], "--zig")
    listing = workspace.output(workspace.llvm("llvm-nm"), "-mu", wheel / "seraplot/_native.abi3.so")
    # The linker has bound the system's symbols to their libraries, and leaves all others to the loader.
    unbound = re.findall(r"external (\S+)(?: \(dynamically looked up\))?$", listing, re.MULTILINE)
    foreign = [symbol for symbol in unbound if not re.match(r"__?Py", symbol)]
    if foreign or not unbound:
        raise workspace.CheckError(
            f"it should leave Python's symbols undefined and no others, but has {foreign}"
        )
    print(f"{len(unbound)} symbols are left to Python, and all others are bound to the system's libraries")
