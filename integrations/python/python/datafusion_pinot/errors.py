"""The exceptions that datafusion_pinot raises."""


class Error(Exception):
    """The base of them all."""


class UsageError(Error, ValueError):
    """A location, a name, an option or a parameter makes no sense."""


class QueryError(Error):
    """A statement cannot be parsed, planned or computed."""


class RefusedError(Error):
    """What is at hand cannot show which rows Pinot would return. The message says what would settle it."""


class SegmentError(Error):
    """A segment or one of its columns is damaged, unsupported or has changed."""


class StorageError(Error, OSError):
    """A file or an object store cannot be read or written."""


class ClusterError(Error):
    """A call to the controller or a broker failed."""


class VersionError(Error):
    """The installed `datafusion` package is of another major version."""
