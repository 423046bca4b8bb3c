"""S3 for long runs that several processes share."""

import asyncio
import time
from typing import Any

from botocore.exceptions import BotoCoreError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnection
from s3fs import S3FileSystem

_PATIENCE_SECONDS = 40
_PAUSE_SECONDS = 2


class PatientS3(S3FileSystem):
    """Waits out a short outage, and remembers no listing, which another process may have outdated."""

    retries = 2
    _failing_since: float | None = None

    def __init__(self, **options: Any) -> None:
        once = {"retries": {"total_max_attempts": 1}}
        super().__init__(**({"use_listings_cache": False, "config_kwargs": once} | options))

    async def _call_s3(self, *arguments: Any, **keywords: Any) -> Any:
        while True:
            try:
                answer = await super()._call_s3(*arguments, **keywords)
            except (OSError, BotoCoreError) as error:
                if not _may_pass(error):
                    self._failing_since = None
                    if isinstance(error, PermissionError | BotoCoreError):
                        raise PermissionError(f"S3 refused the request. Check the AWS credentials. ({error})") from None
                    raise
                # Shared between calls, so that tidying up after a failure does not wait all over again.
                self._failing_since = self._failing_since or time.monotonic()
                if time.monotonic() - self._failing_since > _PATIENCE_SECONDS:
                    raise ConnectionError(f"S3 has not answered for {_PATIENCE_SECONDS} seconds: {error}") from None
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                self._failing_since = None
                return answer


def _may_pass(error: BaseException) -> bool:
    response = getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return isinstance(error, NoConnection | HTTPClientError | TimeoutError | ConnectionError) or status >= 500
