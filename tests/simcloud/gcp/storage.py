"""Cloud Storage: the XML API that obstore speaks, and the JSON API of Pulumi's backend and of Workflows."""

import base64
import email
import email.utils
import gzip
import hashlib
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from urllib.parse import quote, unquote
from xml.sax.saxutils import escape

from tests.simcloud.web import Refusal, Response

PAGE = 1000
_generations = itertools.count(1)


@dataclass(frozen=True)
class Blob:
    data: bytes
    type: str
    generation: int
    at: float
    is_gzipped: bool = False
    """It has `Content-Encoding: gzip`, so it is served unzipped, with no length and whatever range was asked for."""

    @property
    def etag(self):
        return f'"{hashlib.md5(self.data).hexdigest()}"'

    @property
    def updated(self):
        return datetime.fromtimestamp(self.at, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


def _xml(tag, *children, **fields):
    inner = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inner}{''.join(children)}</{tag}>"


class Storage:
    def __init__(self, iam, buckets):
        self.buckets = buckets
        """Name, then key, then Blob."""
        self._iam = iam
        self._uploads = {}
        self._lock = threading.RLock()

    def _open(self, who, verb, bucket):
        if bucket not in self.buckets:
            raise Refusal(404, "The specified bucket does not exist.", "NoSuchBucket")
        self._iam.require(who, f"storage.objects.{verb}", bucket)
        return self.buckets[bucket]

    def _get(self, who, bucket, key, verb="get"):
        if (blob := self._open(who, verb, bucket).get(key)) is None:
            raise Refusal(404, f"No such object: {bucket}/{key}", "NoSuchKey")
        return blob

    def put(self, who, bucket, key, data, content_type, if_generation=None):
        if len(key.encode()) > 1024 or re.search(r"[\r\n]", key):
            raise Refusal(400, "The specified object name is not valid.", "InvalidObjectName")
        with self._lock:
            blobs = self._open(who, "create", bucket)
            if if_generation is not None and int(if_generation) != (blobs[key].generation if key in blobs else 0):
                raise Refusal(412, "At least one of the pre-conditions you specified did not hold.")
            if key in blobs:
                self._open(who, "delete", bucket)
            blobs[key] = Blob(data, content_type or "application/octet-stream", next(_generations), time.time())
            return blobs[key]

    def _delete(self, who, bucket, key):
        with self._lock:
            self._get(who, bucket, key, "delete")
            del self.buckets[bucket][key]
        return Response(status=204)

    def _list(self, who, bucket, query, after=""):
        """Pairs of a key and its Blob, or of a common prefix and None."""
        prefix, delimiter, found = query.get("prefix", ""), query.get("delimiter"), {}
        blobs = self._open(who, "list", bucket).copy()
        for key in sorted(key for key in blobs if key.startswith(prefix)):
            head, cut, _ = key[len(prefix) :].partition(delimiter) if delimiter else (key[len(prefix) :], "", "")
            found[prefix + head + cut] = None if cut else blobs[key]
        return [(key, blob) for key, blob in found.items() if key > after]

    @staticmethod
    def _media(blob, with_data=True, request=None):
        headers = {"ETag": blob.etag, "x-goog-generation": blob.generation}
        if not with_data:
            return Response(headers=headers)
        modified = email.utils.formatdate(blob.at, usegmt=True)
        headers |= {"Content-Type": blob.type, "Last-Modified": modified}
        if blob.is_gzipped:
            return Response(gzip.decompress(blob.data), headers=headers | {"Transfer-Encoding": "chunked"})
        return _ranged(Response(blob.data, headers=headers), request.headers.get("range", "") if request else "")

    def xml(self, who, request):
        bucket, _, key = map(unquote, request.path[1:].partition("/"))
        if not key and request.method == "GET":
            return self._xml_list(who, bucket, request.query)
        if request.query.keys() - {"generation"}:
            return self._multipart(who, bucket, key, request)
        if source := request.headers.get("x-goog-copy-source"):
            request.body = self._get(who, *unquote(source).split("/", 1)).data
        if request.method == "PUT":
            condition, content_type = map(request.headers.get, ("x-goog-if-generation-match", "content-type"))
            return self._media(self.put(who, bucket, key, request.body, content_type, condition), with_data=False)
        if request.method == "DELETE":
            return self._delete(who, bucket, key)
        assert request.method in ("GET", "HEAD")
        return self._media(self._get(who, bucket, key), request=request)

    @staticmethod
    def xml_error(refusal):
        return Response(_xml("Error", Code=refusal.code, Message=refusal).encode(), refusal.status)

    def _xml_list(self, who, bucket, query):
        found = self._list(who, bucket, query, query.get("continuation-token") or query.get("start-after", ""))
        rows = (
            _xml("Contents", Key=key, Size=len(blob.data), LastModified=blob.updated, ETag=blob.etag)
            if blob
            else _xml("CommonPrefixes", Prefix=key)
            for key, blob in sorted(found[:PAGE], key=lambda pair: not pair[1])
        )
        more = {"NextContinuationToken": found[PAGE - 1][0]} if found[PAGE:] else {}
        return Response(_xml("ListBucketResult", *rows, **more).encode())

    def _multipart(self, who, bucket, key, request):
        self._open(who, "create", bucket)
        if "uploads" in request.query:
            self._uploads[upload := str(next(_generations))] = {}
            return Response(_xml("InitiateMultipartUploadResult", UploadId=upload).encode())
        if request.method == "PUT":
            self._uploads[request.query["uploadId"]][int(request.query["partNumber"])] = request.body
            return Response(headers={"ETag": f'"{request.query["partNumber"]}"'})
        parts = [data for _, data in sorted(self._uploads.pop(request.query["uploadId"]).items())]
        if request.method == "DELETE":
            return Response(status=204)
        if any(len(part) < 5 * 2**20 for part in parts[:-1]):
            raise Refusal(400, "A part is smaller than 5 MiB.", "InvalidArgument")
        blob = self.put(who, bucket, key, b"".join(parts), None)
        body = _xml("CompleteMultipartUploadResult", ETag=blob.etag).encode()
        return Response(body, headers={"x-goog-generation": blob.generation})

    def json(self, who, request):
        _, bucket, _, *rest = map(unquote, request.path.partition("/storage/v1/")[2].split("/"))
        if request.query.get("uploadType") == "media":
            key, condition = request.query["name"], request.query.get("ifGenerationMatch")
            blob = self.put(who, bucket, key, request.body, request.headers["content-type"], condition)
            return Response.json(_described(request, bucket, key, blob))
        if request.path.startswith("/upload/"):
            head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
            about, media = email.message_from_bytes(head + request.body).get_payload()
            key = request.query.get("name") or json.loads(about.get_payload())["name"]
            blob = self.put(who, bucket, key, media.get_payload(decode=True), media.get_content_type())
            return Response.json(_described(request, bucket, key, blob))
        if not rest:
            found = self._list(who, bucket, request.query)
            items = [_described(request, bucket, key, blob) for key, blob in found if blob]
            items = items[: int(request.query.get("maxResults", len(items)))]
            return Response.json({"items": items, "prefixes": [key for key, blob in found if not blob]})
        if rest[1:2] == ["rewriteTo"]:
            source = self._get(who, bucket, rest[0])
            copy = self.put(who, rest[3], rest[5], source.data, source.type)
            return Response.json({"done": True, "resource": _described(request, rest[3], rest[5], copy)})
        if rest[1:]:
            raise Refusal(404, "Not Found")  # a slash in an object's name has to be percent-encoded
        if request.method == "DELETE":
            return self._delete(who, bucket, rest[0])
        blob = self._get(who, bucket, rest[0])
        wants_media = request.query.get("alt") == "media"
        return (
            self._media(blob, request=request)
            if wants_media
            else Response.json(_described(request, bucket, rest[0], blob))
        )


def _ranged(response, header):
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", header)):
        return response
    size, first = len(response.body), int(wanted[1])
    last = min(int(wanted[2] or size), size - 1)
    headers = response.headers | {"Content-Range": f"bytes {first}-{last}/{size}"}
    return Response(response.body[first : last + 1], 206, headers)


def _described(request, bucket, key, blob):
    md5 = base64.b64encode(hashlib.md5(blob.data).digest()).decode()
    numbers = {"size": str(len(blob.data)), "generation": str(blob.generation)}
    link = f"http://{request.headers.get('host')}/storage/v1/b/{bucket}/o/{quote(key, safe='')}?alt=media"
    return {"bucket": bucket, "name": key, "mediaLink": link, "updated": blob.updated, "md5Hash": md5, **numbers}
