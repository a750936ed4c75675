"""Mistakes that the user can mend."""

import shlex
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Its message names the cause and the mend, and is all that the command line shows."""


class Unavailable(UserError):
    """A source can't be had at all, as opposed to being faulty."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    names = list(known)
    by_case = {each.casefold(): each for each in names}
    close = get_close_matches(name.casefold(), by_case, n=1)
    guess = f" Did you mean '{by_case[close[0]]}'?" if close else ""
    choices = f" Choose from: {', '.join(names[:60])}." if names else " There is none to choose from."
    return UserError(f"Unknown {what} '{name}'.{guess}{choices}")


def option(name: str, value: object) -> str:
    """As it is typed in a shell, for a message that advises it."""
    return f"--{name}{'=' if str(value).startswith('-') else ' '}{shlex.quote(str(value))}"


class RunsFailed(Exception):
    """The study was reported, but some of its runs crashed."""
