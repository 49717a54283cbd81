"""Ignore rules with git's meaning, for a walk from the top down."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from trainctl.packaging.git import run_git


@dataclass(frozen=True)
class _Rule:
    base: str
    pattern: GitIgnoreSpecPattern
    folders_only: bool
    line: str


@dataclass(frozen=True)
class IgnoreRules:
    _rules: tuple[_Rule, ...] = ()

    def plus(self, file: Path, base: Path | None = None) -> "IgnoreRules":
        """Adds the file's rules, if it exists. They are relative to `base`, or else to the file's folder."""
        try:
            data = file.read_bytes()
        except OSError:
            return self
        is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # what PowerShell's `>` writes
        text = data.decode("utf-16", "replace") if is_utf16 else data.decode("utf-8-sig", "surrogateescape")
        added = []
        for line in text.replace("\r\n", "\n").split("\n"):
            folders_only = line.rstrip(" ").endswith("/")
            with contextlib.suppress(ValueError):  # git skips a malformed pattern too
                pattern = GitIgnoreSpecPattern(line.rstrip(" ")[:-1] if folders_only else line)
                if pattern.include is not None:
                    added.append(_Rule(os.path.join(base or file.parent, ""), pattern, folders_only, line.strip()))
        return IgnoreRules((*self._rules, *added))

    @property
    def asks_for_git(self) -> bool:
        """Says whether a rule names .git itself. A wide rule such as `!*/` is not meant to send it."""
        return any(rule.line.replace("/", "") in ("!.git", "!**.git") for rule in self._rules)

    def excludes(self, path: str, is_folder: bool) -> bool | None:
        """Returns the verdict of the last rule that names this very entry, or None if there is no such rule."""
        for rule in reversed(self._rules):
            if rule.pattern.regex and (is_folder or not rule.folders_only):
                match = rule.pattern.regex.search(path[len(rule.base) :])
                # The pattern's one named group matches when it is only a parent that fits.
                if match and match.lastgroup is None:
                    return rule.pattern.include
        return None


def repository_rules(top: Path) -> IgnoreRules:
    """Returns the rules that hold in a whole repository before any .gitignore."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
    personal = run_git(top, "config", "--path", "core.excludesFile").strip() or config / "git/ignore"
    local = run_git(top, "rev-parse", "--git-path", "info/exclude").strip() or ".git/info/exclude"
    return IgnoreRules().plus(top / personal, top).plus(top / local, top)


def inherited_rules(folder: Path) -> IgnoreRules:
    """Returns the rules of the enclosing repository, or none if that ignores the folder itself."""
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if top is None:
        return IgnoreRules()
    rules = repository_rules(top)
    for name in folder.relative_to(top).parts:
        rules, top = rules.plus(top / ".gitignore"), top / name
        if rules.excludes(str(top), is_folder=True):
            return IgnoreRules()
    return rules


def tracked_despite_rules(folder: Path) -> set[str]:
    """Returns the files that were added by force, and the folders that they are in."""
    names = run_git(folder, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")
    return {str(folder / path) for name in map(Path, filter(None, names)) for path in (name, *name.parents)}
