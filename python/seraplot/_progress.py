"""Progress bars."""

from ._types import Progress


class Bar:
    """The rows of the current pass, and beside them an iteration's step and residual.

    Entering it gives the callback for a native call. `rows` is 0 if their number is unknown.
    """

    def __init__(self, rows: int, leave: bool) -> None:
        try:
            from tqdm.auto import tqdm  # type: ignore[import-untyped, unused-ignore]
        except ImportError as error:
            raise ImportError("verbose=True needs tqdm: pip install tqdm") from error
        self._rows = rows
        self._bar = tqdm(total=rows or None, desc="seraplot", unit=" rows", leave=leave, miniters=1)

    def __enter__(self) -> Progress:
        return self._show

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # The end of a pass is only reported if the calling thread is the last to finish.
        if failure is None and self._bar.total:
            self._bar.update(self._bar.total - self._bar.n)
        self._bar.close()

    def _show(self, stage: str, count: int, size: float) -> None:
        bar = self._bar
        if stage == "step":
            bar.set_postfix_str(f"step {count}, residual {size:.1e}", refresh=False)
            bar.update(0)
            return
        # A pass may count each row once for every tile of columns.
        total = self._rows if stage == "pass" and self._rows else int(size)
        done = round(total * count / max(size, 1))
        bar.unit = " rows" if stage == "pass" else " chunks"
        if done < bar.n or total != bar.total:
            bar.reset(total)
        bar.update(done - bar.n)
