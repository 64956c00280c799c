"""SQL over Apache Pinot's segment files, with no cluster and no JVM."""

from ._native import VERSION as __version__
from .database import Database, ExportSummary, connect
from .errors import (
    ClusterError,
    Error,
    QueryError,
    RefusedError,
    SegmentError,
    StorageError,
    UsageError,
    VersionError,
)
from .result import Result

__all__ = [
    "ClusterError",
    "Database",
    "Error",
    "ExportSummary",
    "QueryError",
    "RefusedError",
    "Result",
    "SegmentError",
    "StorageError",
    "UsageError",
    "VersionError",
    "__version__",
    "connect",
]
