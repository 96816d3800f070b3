"""What a client in any language meets: tokens, typed errors, health and reflection."""

import stat

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from intents.client import Client
from intents.client.errors import ApiError, Unauthenticated, Unavailable
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.proto.weft.v1.errors_pb2 import ErrorDetail, ErrorStatus
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from intents.wire.messages import to_message
from tests.support.controller import Weft, intent


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Weft(tmp_path_factory.mktemp("home")) as weft:
        yield weft


@pytest.fixture
def channel(shared):
    with grpc.insecure_channel(shared.embedded.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


def failure_of(weft, call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request, metadata=[("authorization", f"Bearer {weft.embedded.home.read_token()}")])
    status = ErrorStatus.FromString(dict(raised.value.trailing_metadata())["grpc-status-details-bin"])
    assert status.details[0].type_url == "type.googleapis.com/google.rpc.ErrorInfo"
    return raised.value.code(), ErrorDetail.FromString(status.details[0].value)


def test_it_listens_on_loopback_and_keeps_its_token_private(shared):
    home = shared.embedded.home
    assert home.read_address().startswith("127.0.0.1:")
    assert stat.S_IMODE(home.token_file.stat().st_mode) == 0o600


@pytest.mark.parametrize(("token", "reason"), [("", "NO_TOKEN"), ("guess", "BAD_TOKEN")])
def test_calls_and_streams_want_the_token(shared, token, reason):
    with Client(shared.embedded.address, token=token) as client:
        for call in (client.fabric.status, client.watch, lambda: client.create(intent())):
            with pytest.raises(Unauthenticated) as raised:
                call()
            assert raised.value.reason == reason


def test_the_environment_can_name_the_controller(shared, monkeypatch, tmp_path):
    monkeypatch.setenv("WEFT_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="weft serve"):
        Client()
    monkeypatch.setenv("WEFT_ADDRESS", f"unix:{tmp_path}/nobody, {shared.embedded.address}")
    monkeypatch.setenv("WEFT_TOKEN", shared.embedded.home.read_token())
    with Client() as client:
        assert client.fabric.status().hosts == 16


def test_a_home_may_have_a_long_odd_path(tmp_path):
    with Weft(tmp_path / ("déjà 100%, #?" * 9)) as weft:
        assert weft.client.fabric.status().switches == 6


def test_health_and_reflection_need_no_token(channel):
    for service in ("", "weft.v1.IntentService"):
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING
    reflected = ProtoReflectionDescriptorDatabase(channel)
    assert {"weft.v1.IntentService", "weft.v1.FabricService"} <= set(reflected.get_services())
    (service,) = reflected.FindFileContainingSymbol("weft.v1.IntentService").service
    assert "CreateIntent" in [method.name for method in service.method]


def test_errors_carry_a_reason_and_the_field(shared, channel):
    stub = IntentServiceStub(channel)
    code, detail = failure_of(shared, stub.GetIntent, pb.GetIntentRequest(name="x" * 100_000))
    assert (code, detail.reason, detail.domain) == (grpc.StatusCode.NOT_FOUND, "NO_SUCH_INTENT", "weft")
    request = to_message(pb.CreateIntentRequest, intent=intent(), request_id="a\0")
    code, detail = failure_of(shared, stub.CreateIntent, request)
    assert (code, detail.metadata["field"]) == (grpc.StatusCode.INVALID_ARGUMENT, "request_id")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda message: message.Clear(),
        lambda message: message.ClearField("duration"),
        lambda message: message.demands[0].Clear(),
        lambda message: message.duration.FromSeconds(-1),
        lambda message: setattr(message.duration, "seconds", 2**62),
        lambda message: setattr(message.start_time, "seconds", -(2**62)),
        lambda message: setattr(message.start_time, "seconds", 2**62),
        lambda message: setattr(message, "assurance", 99),
        lambda message: setattr(message, "name", "a\0b"),
    ],
)
def test_the_server_checks_what_a_raw_client_sends(shared, channel, spoil):
    request = to_message(pb.CreateIntentRequest, intent=intent())
    spoil(request.intent)
    code, detail = failure_of(shared, IntentServiceStub(channel).CreateIntent, request)
    assert (code, detail.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "BAD_INPUT")
    assert list(shared.client.bookings()) == []


def test_a_fault_in_one_call_is_undone_and_harms_no_other(weft, monkeypatch):
    def faulty(tx, record):
        if record.intent.name == "unlucky":
            raise ZeroDivisionError("private detail")

    # The last step of a booking, so that there is most to undo.
    monkeypatch.setattr("controller.service.enforcement.isolation.note_members", faulty)
    with pytest.raises(ApiError) as raised:
        weft.client.create(intent(name="unlucky"))
    assert raised.value.reason == "INTERNAL"
    assert "private detail" not in str(raised.value)
    weft.book()
