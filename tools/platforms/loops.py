"""Checks, from the arm64 disassembly, that the inner loops of products keep their sums in registers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import workspace

PRODUCTS = {"float32": r"fmla\s+v\d+\.4s", "float64": r"fmla\s+v\d+\.2d", "bytes": r"udot\s"}
# The largest register block has this many vectors of sums.
BLOCK_PRODUCTS = 24
# Besides the products: a load and an address for each row and column, and a few to count and step.
BLOCK_INSTRUCTIONS = 56
# Shorter loops are not products of matrices.
FEWEST_PRODUCTS = 8

FUNCTION = re.compile(r"[0-9a-f]+ <(.+)>:")
INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(.+)")
BRANCH = re.compile(r"(?:b|bl|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+) <")
VECTOR_SPILL = re.compile(r"st(?:r|ur|p)\s+[qds]\d+.*\[(?:sp|x29)")


@dataclass
class Loop:
    function: str
    instructions: list[str]

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(bool(re.match(pattern, instruction)) for instruction in self.instructions)


def inner_loops(disassembly: str) -> Iterator[Loop]:
    """Each run of instructions whose only branch is its last, back to its first."""
    function = ""
    since_branch: dict[int, str] = {}
    for line in disassembly.splitlines():
        if heading := FUNCTION.fullmatch(line):
            function = heading[1]
        elif instruction := INSTRUCTION.fullmatch(line):
            address, text = instruction.groups()
            since_branch[int(address, 16)] = text
            if branch := BRANCH.match(text):
                if (start := int(branch[1], 16)) in since_branch:
                    yield Loop(function, [text for at, text in since_branch.items() if at >= start])
                since_branch = {}


def check(extension: Path) -> None:
    objdump = [workspace.llvm("llvm-objdump"), "--disassemble", "--demangle", "--no-show-raw-insn"]
    loops = list(inner_loops(workspace.output(*objdump, extension)))
    faults = []
    for kind, product in PRODUCTS.items():
        products = [loop for loop in loops if loop.count(product) >= FEWEST_PRODUCTS]
        faults += [f"{kind} spills in {loop.function}" for loop in products if loop.count(VECTOR_SPILL)]
        lengths = [len(loop.instructions) for loop in products if loop.count(product) == BLOCK_PRODUCTS]
        summary = f"{kind}: {len(products)} loops; those of {BLOCK_PRODUCTS} products have lengths {lengths}"
        print(summary, flush=True)
        if not lengths or max(lengths) > BLOCK_INSTRUCTIONS:
            faults.append(f"{summary}, but should have at most {BLOCK_INSTRUCTIONS} instructions")
    if faults:
        raise workspace.CheckError("\n".join(faults))
