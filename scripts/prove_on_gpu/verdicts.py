"""Prints and counts what holds and what does not."""


class Verdicts:
    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0

    def heading(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def expect(self, holds: bool, what: str) -> None:
        self.passed += holds
        self.failed += not holds
        print(f"  {'ok  ' if holds else 'FAIL'}  {what}", flush=True)

    def equal(self, name: str, ours: object, theirs: object) -> None:
        detail = "" if ours == theirs else f", but should be {theirs}"
        self.expect(ours == theirs, f"{name}: {ours}{detail}")

    def conclude(self) -> int:
        print(f"\n{self.passed} passed, {self.failed} failed")
        return 1 if self.failed else 0
