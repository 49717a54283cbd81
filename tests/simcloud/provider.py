"""A stand-in for a Pulumi provider plugin. The engine attaches to it, and it hands each step to the cloud."""

import functools
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from tests.simcloud.web import Refusal


def _plain(value):
    if isinstance(value, struct_pb2.Struct):
        return _plain(json_format.MessageToDict(value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def asset_bytes(asset):
    return asset["text"].encode() if "text" in asset else Path(asset["path"]).read_bytes()


def _struct(fields):
    return json_format.ParseDict(fields, struct_pb2.Struct())


def _step(method):
    @functools.wraps(method)
    def wrapped(self, request, context):
        token = request.urn.split("::")[2].rpartition("$")[2]
        try:
            return method(self, request, token)
        except Refusal as refusal:
            context.abort(grpc.StatusCode.UNKNOWN, self.cloud.provider_error(refusal))
        except Exception:
            self.cloud.complaints.append(traceback.format_exc())
            raise

    return wrapped


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """`cloud` has create, read, update, delete, must_replace and provider_error."""

    def __init__(self, cloud):
        self.cloud = cloud
        self._server = grpc.server(ThreadPoolExecutor(32))
        provider_pb2_grpc.add_ResourceProviderServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def close(self):
        self._server.stop(0)

    def Attach(self, request, context):
        return empty_pb2.Empty()

    Cancel = Attach

    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version="0.0.1")

    def Configure(self, request, context):
        return provider_pb2.ConfigureResponse()

    def Check(self, request, context):
        return provider_pb2.CheckResponse(inputs=request.news)

    CheckConfig = Check

    def DiffConfig(self, request, context):
        return provider_pb2.DiffResponse()

    @_step
    def Diff(self, request, token):
        olds, news = _plain(request.old_inputs), _plain(request.news)
        changed = sorted(key for key in olds.keys() | news.keys() if olds.get(key) != news.get(key))
        changes = provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE
        replaces = [key for key in changed if self.cloud.must_replace(token, key)]
        return provider_pb2.DiffResponse(changes=changes, diffs=changed, replaces=replaces, deleteBeforeReplace=True)

    @_step
    def Create(self, request, token):
        resource_id, outputs = self.cloud.create(token, _plain(request.properties))
        return provider_pb2.CreateResponse(id=resource_id, properties=_struct(outputs))

    @_step
    def Read(self, request, token):
        if (outputs := self.cloud.read(token, request.id)) is None:
            return provider_pb2.ReadResponse()
        return provider_pb2.ReadResponse(id=request.id, properties=_struct(outputs), inputs=request.inputs)

    @_step
    def Update(self, request, token):
        return provider_pb2.UpdateResponse(
            properties=_struct(self.cloud.update(token, request.id, _plain(request.news)))
        )

    @_step
    def Delete(self, request, token):
        self.cloud.delete(token, request.id)
        return empty_pb2.Empty()
