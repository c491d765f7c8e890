"""Errors that a user can mend. Each message is one line that names the cause and the cure."""


class ActrecError(Exception):
    """Bad input or a bad state of the disk, as opposed to a bug in actrec."""


class VideoError(ActrecError):
    """One video cannot be used. A job over many videos records it and goes on."""
