"""Stepping at a prompt. It reads whole lines, so it also works in a notebook and from a pipe."""

import re

from tinygrad_lc._text import printable
from tinygrad_lc.stepper import text
from tinygrad_lc.stepper.steps import BackwardPass
from tinygrad_lc.stepper.why import why

HELP = """\
  Enter, n     next step             b            back one step
  s            next stage            S            previous stage
  3            go to step 3          s clip       go to the stage "clip"
  l            list the stages       r            this step's rules in full
  why W[0, 1]  explain one entry     g            the gradient's size along the pass
  q            quit"""

SPELLINGS = {
    "": "n", "next": "n", "back": "b", "p": "b", "prev": "b", "stage": "s", "list": "l",
    "rule": "r", "quit": "q", "exit": "q", "help": "h", "?": "h",
}  # fmt: skip


def interact(trace: BackwardPass) -> None:
    cursor = Cursor(trace)
    print(text.headline(trace), HELP, cursor.view(), sep="\n\n")
    while True:
        try:
            reply = cursor.obey(input(cursor.prompt()).strip())
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if reply is None:
            return
        print(f"\n{reply}")


class Cursor:
    """A place in a trace. One past the last step are the finished gradients."""

    def __init__(self, trace: BackwardPass) -> None:
        self.trace, self.at, self.end = trace, 0, len(trace)
        self.stage_starts = text.section_starts(trace)

    def prompt(self) -> str:
        if self.at == self.end:
            return "\n[done] Enter: finish, b: back, h: help > "
        return f"\n[{self.at + 1}/{self.end}] Enter: next, b: back, h: help, q: quit > "

    def view(self) -> str:
        if self.at == self.end:
            return text.gradients(self.trace)
        step = self.trace[self.at]
        description = text.describe_step(self.trace, step)
        return f"{text.stage_heading(step)}\n\n{description}" if step.section else description

    def obey(self, line: str) -> str | None:
        """What to print for a command, or None to stop."""
        word, _, rest = line.partition(" ")
        command = word if word == "S" else SPELLINGS.get(word.lower(), word.lower())
        match command, rest.strip():
            case "q", "":
                return None
            case "n", "":
                return None if self.at == self.end else self._go(self.at + 1)
            case "b", "":
                return self._go(self.at - 1) if self.at else "This is the first step."
            case "s", "":
                return self._go(
                    min((n for n in self.stage_starts if n > self.at), default=self.end)
                )
            case "S", "":
                return self._go(max((n for n in self.stage_starts if n < self.at), default=0))
            case "s", name:
                return (
                    self._go_to_stage(name) or f"No stage is called {name!r}. Type l to list them."
                )
            case "l", "":
                return self._stages()
            case "r", "":
                return self._rules()
            case "g", "":
                return text.sizes(self.trace)
            case "h", "":
                return HELP
            case "why", entry:
                return self._why(entry)
        if re.fullmatch("[0-9]{1,9}", line):
            in_range = 1 <= int(line) <= self.end
            return self._go(int(line) - 1) if in_range else f"The steps are 1 to {self.end}."
        return self._go_to_stage(line) or f"{line!r} is not a command.\n\n{HELP}"

    def _go(self, index: int) -> str:
        self.at = index
        return self.view()

    def _go_to_stage(self, name: str) -> str | None:
        """The next stage of this name or, failing that, whose name starts so."""
        wanted = name.strip("\"'").casefold()
        starts = sorted(self.stage_starts, key=lambda index: index <= self.at)
        for matches in (str.__eq__, str.startswith):
            for index in starts:
                if any(matches(s.casefold(), wanted) for s in self.trace[index].section):
                    return self._go(index)
        return None

    def _stages(self) -> str:
        steps = [self.trace[index] for index in self.stage_starts]
        lines = [f"  step {s.index + 1:<5} {' > '.join(s.section)}" for s in steps if s.section]
        return text.as_text(lines) or "There are no stages. Mark some with `with tg.stage(name):`."

    def _rules(self) -> str:
        if self.at == self.end:
            return "The pass is over, so there is no rule to show. Type b to go back."
        rules = dict.fromkeys(received.rule for received in self.trace[self.at].inputs)
        return text.as_text("\n\n".join(rules).expandtabs(4).split("\n"))

    def _why(self, entry: str) -> str:
        try:
            return str(why(self.trace, entry, ()))
        except (IndexError, TypeError, ValueError) as error:
            return printable(f"{error} Here, type it as: why W[0, 1]")
