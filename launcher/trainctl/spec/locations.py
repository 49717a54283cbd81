"""Where data comes from and goes to, and the container. Each is one line of text, or a map with more settings."""

import re
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from trainctl.records.data import HUB_URL
from trainctl.spec.faults import quoted, suggest
from trainctl.spec.fields import ONE_OR_MANY, Flag, Section, Text, VariableName, matching, scalar

_FORMS = {
    "gs": (r"gs://[a-z0-9][a-z0-9._-]+(/.*)?", "gs://BUCKET/PATH"),
    "az": (r"az://[a-z0-9]{3,24}/[a-z0-9$][a-z0-9-]+(/.*)?", "az://ACCOUNT/CONTAINER/PATH"),
    "s3": (r"s3://[\w][\w.-]+(/.*)?", "s3://BUCKET/PATH"),
    "https": (r"https://[^/\s]+(/.*)?", "https://HOST/PATH"),
    "http": (r"http://[^/\s]+(/.*)?", "http://HOST/PATH"),
    "nfs": (r"nfs://\w[\w.-]*/.*", "nfs://HOST/EXPORT"),
    "hf": (HUB_URL, "hf://OWNER/NAME"),
    "run": (r"run:[^/]+(/.*)?", "run:ID"),
    "model": (r"model:[\w.-]+(@[\w.-]+)?", "model:NAME@VERSION"),
}
_SECRETS = {
    "s3": ((2, 3), "the key's id, its secret and, if there is one, a session token"),
    "gs": ((1,), "a service account's JSON key"),
    "az": ((1,), "a SAS token"),
    "hf": ((1,), "a Hugging Face token"),
    "https": ((1,), "a bearer token"),
    "http": ((1,), "a bearer token"),
}


def scheme_of(url: str) -> str:
    """Returns the URL's scheme, or `path` for a file or folder of the caller's."""
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+]*)://|(run|model):", url)
    return (match[1] or match[2]) if match else "path"


def _url(typed: str) -> str:
    if not (url := typed.strip()):
        raise ValueError("this is empty. Give a location like 'gs://bucket/data' or './data'.")
    if (scheme := scheme_of(url)) == "path":
        return url
    if scheme not in _FORMS:
        raise ValueError(f"{quoted(scheme)} is no kind of location. {suggest(scheme.lower(), list(_FORMS))}")
    if "://" in url and "@" in urlsplit(url).netloc:
        raise ValueError("this holds a login, which every teammate could read. Use {url: ..., secrets: [NAME]}.")
    if not re.fullmatch(_FORMS[scheme][0], url):
        raise ValueError(f"{quoted(url)} is not {_FORMS[scheme][1]}.")
    if scheme in ("gs", "az", "s3", "hf") and "*" in url:
        raise ValueError(f"{quoted(url)} is a pattern. Name a file or a folder.")
    return url


def _link_path(typed: str) -> str:
    path = PurePosixPath(re.sub("^//+", "/", typed.strip()))
    is_others_home = str(path).startswith("~") and path.parts[0] != "~"
    if str(path) in ("/", ".", "~") or ".." in path.parts or is_others_home or re.search(r"[*?$]", typed):
        raise ValueError(f"{quoted(typed)} is no place for an input. Give a path like '/data', '~/data' or 'data'.")
    return str(path)


def or_just(kind: type[Section], field: str) -> BeforeValidator:
    """Lets the one field's value stand for the map."""
    return BeforeValidator(
        lambda value: {field: value} if isinstance(value, str) else value, json_schema_input_type=str | kind
    )


class Location(Section):
    url: Annotated[str, scalar(_url)] = Field(examples=["s3://bucket/data"])
    endpoint: (
        Annotated[str, matching(r"https?://[^/@\s]+(/\S*)?", "an address", "https://s3.example.org", keep_case=True)]
        | None
    ) = None
    """Set this to the address of an S3-compatible store, or of a mirror of Hugging Face's hub."""
    region: Text | None = None
    """This is an S3 bucket's region. By default trainctl asks AWS for it."""
    secrets: Annotated[tuple[VariableName, ...], ONE_OR_MANY] = ()
    """These variables in the caller's environment hold the credentials."""

    @property
    def scheme(self) -> str:
        return scheme_of(self.url)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "Location":
        if (self.region and self.scheme != "s3") or (self.endpoint and self.scheme not in ("s3", "hf")):
            raise ValueError("'region' is for s3:// alone, and 'endpoint' for s3:// and hf://. Remove them.")
        counts, meaning = _SECRETS.get(self.scheme, ((), "none"))
        if self.secrets and len(self.secrets) not in counts:
            raise ValueError(f"the 'secrets' of such a location are {meaning}. Give the names of their variables.")
        return self


class Input(Location):
    extract: Flag = False
    """Unpack a tar or zip archive into a folder."""
    sha256: Annotated[str, matching("[0-9a-f]{64}", "a SHA-256", "e3b0c442...b855")] | None = None
    """A single file must have this checksum, before it is extracted."""
    mount: Flag = False
    """Mount a gs:// or az:// folder read-only, and read its files from the bucket as the job opens them."""
    path: Annotated[str, scalar(_link_path)] | None = None
    """The input is here too. It is absolute, begins with ~/, or is relative to the workdir."""

    @model_validator(mode="after")
    def _can_be_read(self) -> "Input":
        if self.mount and self.scheme not in ("gs", "az", "nfs"):
            raise ValueError("only gs:// and az:// can be mounted. Remove 'mount', or put the data in such a bucket.")
        if (self.mount or self.scheme == "nfs") and (self.extract or self.sha256):
            raise ValueError(f"{self.scheme}:// is mounted and not copied. Remove 'extract' and 'sha256'.")
        return self


class Destination(Location):
    @model_validator(mode="after")
    def _can_be_written(self) -> "Destination":
        if self.scheme not in ("gs", "az", "s3"):
            raise ValueError("give a gs://, az:// or s3:// location. For a folder of yours, use 'trainctl download'.")
        return self


class Container(Section):
    image: Annotated[str, matching(r"[a-z0-9][\w.:/@-]*", "an image", "pytorch/pytorch:latest", keep_case=True)] = (
        Field(examples=["pytorch/pytorch:latest"])
    )
    """The image must have bash."""
    username: Text | None = None
    """Set this for a private registry that does not know the node's identity."""
    password: VariableName | None = None
    """This names the variable in the caller's environment that holds the password."""

    @model_validator(mode="after")
    def _has_a_whole_login(self) -> "Container":
        if bool(self.username) != bool(self.password):
            raise ValueError("give both 'username' and 'password', the latter as the name of a variable.")
        return self


InputName = Annotated[str, matching(r"\w[\w.-]{0,99}", "a plain file name", "data", keep_case=True)]
InputField = Annotated[Input, or_just(Input, "url")]
DestinationField = Annotated[Destination, or_just(Destination, "url")]
ContainerField = Annotated[Container, or_just(Container, "image")]
