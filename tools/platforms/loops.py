"""Checks, from the disassembly, that the inner loops of products keep their sums in registers.

python tools/platforms/loops.py [EXTENSION] [--show]
"""

import argparse
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import workspace

# Shorter loops are not products of matrices.
FEWEST_PRODUCTS = 8

FUNCTION = re.compile(r"[0-9a-f]+ <(.+)>:")
INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(.+)")


@dataclass(frozen=True)
class Architecture:
    products: dict[str, str]  # a pattern for each kind
    branch: str  # its group is the target
    barrier: str  # what no inner loop holds before its last instruction
    spill: str
    # The products of the largest register block, and the most instructions that its loop may have.
    block: tuple[int, int] | None = None


ARM64_BRANCH = r"(?:b|bl|b\.\w+|cbn?z|tbn?z)\s.*?\b(?:0x)?([0-9a-f]+) <"
ARM64 = Architecture(
    products={"float32": r"fmla\s+v\d+\.4s", "float64": r"fmla\s+v\d+\.2d", "bytes": r"udot\s"},
    branch=ARM64_BRANCH,
    barrier=ARM64_BRANCH,
    spill=r"st(?:r|ur|p)\s+[qds]\d+.*\[(?:sp|x29)",
    # Besides the products: a load and an address for each row and column, and a few to count and step.
    block=(24, 56),
)
X86_PRODUCTS = {
    "float32": r"vfn?madd\d+ps",
    "float64": r"vfn?madd\d+pd",
    "int16": "vpmaddwd|vpdpwssd",
    "bytes": "vpmaddubsw|vpdpbusd",
}
X86_64 = Architecture(
    products={
        f"{kind} {register}": rf"(?:\{{vex\}} )?(?:{names})\s.*%{register}"
        for register in ("ymm", "zmm")
        for kind, names in X86_PRODUCTS.items()
    },
    branch=r"j\w+\s+([0-9a-f]+) <",
    barrier=r"(?:notrack )?(?:jmp|call|ret|ud2)",
    # Spills go through rsp even where there is a frame pointer, and elsewhere rbp may point at anything.
    spill=r"v(?:mov|extract)\w+\s.*%[xyz]mm\d+,.*\(%rsp",
)
ARCHITECTURES = {"aarch64": ARM64, "x86_64": X86_64}


@dataclass
class Loop:
    function: str
    address: int
    instructions: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, instruction)) for instruction in self.instructions)


def inner_loops(disassembly: str, architecture: Architecture) -> Iterator[Loop]:
    """Each run of instructions, without a barrier or another loop, whose last branches back to its first."""
    branches, barriers = re.compile(architecture.branch), re.compile(architecture.barrier)
    function = ""
    run: dict[int, str] = {}
    for line in disassembly.splitlines():
        if heading := FUNCTION.fullmatch(line):
            function, run = heading[1], {}
        elif instruction := INSTRUCTION.fullmatch(line):
            address, text = instruction.groups()
            run[int(address, 16)] = text
            if (branch := branches.match(text)) and (start := int(branch[1], 16)) in run:
                yield Loop(function, start, [text for at, text in run.items() if at >= start])
                run = {}
            elif barriers.match(text):
                run = {}


def product_loops(
    extension: Path, architecture: Architecture, *objdump: workspace.Word
) -> dict[str, list[Loop]]:
    """By kind of product."""
    disassembly = workspace.output(*objdump, "--disassemble", "--no-show-raw-insn", extension)
    loops = list(inner_loops(disassembly, architecture))
    return {
        kind: [loop for loop in loops if loop.count(product) >= FEWEST_PRODUCTS]
        for kind, product in architecture.products.items()
    }


def check(extension: Path, architecture: Architecture, objdump: workspace.Word, show: bool = False) -> None:
    found = product_loops(extension, architecture, objdump, "--demangle")
    faults = [] if any(found.values()) else [f"{extension} has no loop of products: is it a release build?"]
    for kind, loops in found.items():
        product, summary = architecture.products[kind], f"{kind}: {len(loops)} loops"
        for loop in loops:
            if spills := loop.count(architecture.spill):
                counts = f"{spills} spills for {loop.count(product)} products"
                faults.append(f"{kind}: {counts} at {loop.address:#x} in {loop.function}")
                faults += [f"    {instruction}" for instruction in loop.instructions if show]
        if architecture.block:
            products, longest = architecture.block
            lengths = [len(loop.instructions) for loop in loops if loop.count(product) == products]
            summary += f"; those of {products} products have lengths {lengths}"
            if not lengths or max(lengths) > longest:
                faults.append(f"{summary}, but should have at most {longest} instructions")
        print(summary, flush=True)
    if faults:
        raise workspace.CheckError("\n".join(faults))


def installed_extension() -> Path:
    return Path(find_spec("seraplot._native").origin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("extension", nargs="?", type=Path, help="built for this machine (default: installed)")
    parser.add_argument("--show", action="store_true", help="print the loops that spill")
    arguments = parser.parse_args()
    if platform.machine() not in ARCHITECTURES:
        parser.error(f"this needs Linux on {' or '.join(ARCHITECTURES)}")
    extension = arguments.extension or installed_extension()
    try:
        check(extension, ARCHITECTURES[platform.machine()], "objdump", arguments.show)
    except workspace.CheckError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
