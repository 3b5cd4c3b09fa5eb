"""The one path by which any tool is run: policy, the person's consent, the handler, then the audit record."""

import asyncio
import json
import re
import time
import traceback
from collections import deque
from dataclasses import dataclass, field

import pydantic_core
import structlog
from pydantic import ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import BULK, Json
from orchestrator.policy.access import Grant
from orchestrator.policy.values import nearest
from orchestrator.sessions.service import Service
from orchestrator.sessions.session import Session
from orchestrator.tools.call import CALL_SECONDS, Call
from orchestrator.tools.declare import Args, Risk, Tool
from orchestrator.tools.offer import SERVER_WIDE, Offer
from orchestrator.tools.offer import declared as declared

SHOWN_CHARS = 4000  # of each argument, in a question
MAX_OUTCOMES = 1000  # an agent chooses its error codes, and must not grow the metrics without end
# All that the audit trail learns of a call's arguments and result.
AUDITED_ARGUMENTS = ("path", "destination")
AUDITED_RESULTS = ("status", "exit_code", "command_id", "checkpoint", "commit")

log = structlog.get_logger()
_offers: deque[Offer] = deque(maxlen=8)  # the latest, each with the verdicts that it has reached


@dataclass
class Answer:
    """Two halves that each stand alone."""

    data: Json
    text: str
    failed: bool = False
    blocks: list[Json] = field(default_factory=list)


def offer(call: Call) -> Offer:
    service = call.service
    layers = (*service.key_layers.get(call.origin.caller, ()), *call.grant.layers)
    for recent in _offers:
        if recent.is_of(service.settings, service.workspaces.places, layers):
            return recent
    _offers.appendleft(Offer(service.settings, service.workspaces.places, Grant(layers)))
    return _offers[0]


async def run(name: str, arguments: Json, call: Call, *, under: Tool | None = None) -> Answer:
    """`under` is another tool whose permission covers this call."""
    started = time.monotonic()
    tool = declared().get(name)
    try:
        answer = await _answer(tool, name, arguments, call, under)
    except Refusal as refusal:
        answer = _failure(refusal.code, refusal.message)
    except asyncio.CancelledError:
        _account(tool, arguments, call, _failure("CANCELLED", ""), time.monotonic() - started)
        raise
    except Exception as error:
        # Its message is left out: that may quote a file or a secret.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("tool crashed", tool=name, exception=f"Traceback:\n{frames}{type(error).__name__}")
        answer = _failure(
            "INTERNAL", "Fumehood hit a fault of its own, which its log shows. The call may have run."
        )
    finally:
        call.leave()
    if call.joined and (notices := call.joined.notices):
        answer.data["notices"] = list(notices)
        answer.text += "".join(f"\nNote: {notice}" for notice in notices)
        notices.clear()
    _account(tool, arguments, call, answer, time.monotonic() - started)
    return _encodable(answer)


def _failure(code: str, message: str) -> Answer:
    return Answer(
        {"ok": False, "error": {"code": code, "message": message}}, f"Error {code}: {message}", True
    )


def _encodable(answer: Answer) -> Answer:
    """A lone surrogate, as in a file name that is not UTF-8, can't be sent."""
    try:
        answer.text.encode()
        pydantic_core.to_json(answer.data | {BULK: None})  # that field has been decoded from UTF-8
    except UnicodeError, pydantic_core.PydanticSerializationError:
        text = json.dumps([answer.data, answer.text], ensure_ascii=False)
        answer.data, answer.text = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", text))
    return answer


def _account(tool: Tool | None, arguments: Json, call: Call, answer: Answer, seconds: float) -> None:
    service, name = call.service, tool.name if tool else "unknown"
    outcome = answer.data["error"]["code"] if answer.failed else "ok"
    detail = {key: arguments[key] for key in AUDITED_ARGUMENTS if isinstance(arguments.get(key), str)}
    detail |= {
        key: answer.data[key] for key in AUDITED_RESULTS if isinstance(answer.data.get(key), (str, int))
    }
    ms = int(seconds * 10_000) / 10
    service.record(
        "call",
        name,
        outcome,
        call.joined,
        caller=call.origin.caller,
        workspace=call.place and call.place.name,
        ms=ms,
        ticket=call.origin.ticket,
        **detail,
    )
    full = answer.failed and len(service.metrics.counters["calls"][1]) >= MAX_OUTCOMES
    service.count_call(tool=name, outcome="error" if full else outcome)
    service.metrics.time_call(seconds)
    if service.settings.log_level == "debug":  # structlog takes its time to say nothing
        log.debug("call", tool=name, outcome=outcome, ms=ms)


async def _answer(tool: Tool | None, name: str, arguments: Json, call: Call, under: Tool | None) -> Answer:
    allowed = offer(call)
    if not tool:
        near = nearest(name, allowed.schemas())
        raise Refusal("UNKNOWN_TOOL", f"There is no such tool. {f'The nearest is {near}.' if near else ''}")
    permit = under or tool
    allowed.check(permit, None)
    args = tool.parse(arguments)
    call.handle = args.session
    if tool.toolset != SERVER_WIDE:
        _place(call, allowed, arguments)
        allowed.check(permit, call.place)
    call.reaches = lambda place: allowed.allows(permit, place)
    call.writes = tool.risk not in (Risk.READ, Risk.SESSION)
    call.tool, call.alone = name, tool.risk is Risk.WRITE
    try:
        with call.deadline:
            if not (tool.labels | permit.labels).isdisjoint(call.settings.ask):
                await _consent(permit, args, call)
            if call.place and call.place.git:
                call.cloning = True
                await call.service.workspaces.get(call.place, call.origin.caller)
                call.cloning = False
                _check_again(permit, call)
            result = await tool.handler(call, args)
            if call.visit:
                await call.visit.finish()
    except TimeoutError:
        if call.waiting_for_sandbox or call.cloning:
            raise Refusal(
                "NOT_READY", f"Nothing ran: the sandbox is not ready yet. Call again. {call.progress}"
            ) from None
        if call.not_ready:
            raise Refusal("NOT_READY", call.not_ready) from None
        raise Refusal(
            "TIMEOUT",
            f"No answer in {CALL_SECONDS} s. The call may have run in part: check before repeating it.",
        ) from None
    except ValidationError as error:
        # Pydantic's own message would quote the reply, which may hold file contents.
        log.error("malformed reply", tool=name, fields=[problem["loc"] for problem in error.errors()[:3]])
        raise Refusal("BAD_REPLY", "The sandbox sent a malformed answer. The call may have run.") from None
    answer = Answer({"ok": True, **result.model_dump()}, result.text(), blocks=result.blocks())
    if call.visit and (receipt := call.visit.receipt):
        answer.data |= receipt.fields()
        answer.text += f"\n{receipt.summary()}" if receipt.total or receipt.checkpoint else ""
    return answer


def named_session(service: Service, caller: str, arguments: Json) -> Session | None:
    """The session that a call names, by its handle or by one of its commands."""
    if isinstance(command := arguments.get("command_id") or arguments.get("output_ref"), str):
        return service.sessions.owner_of(caller, command.removeprefix("command:"))
    handle = arguments.get("session")
    return service.sessions.find(caller, handle) if handle and isinstance(handle, str) else None


def _place(call: Call, allowed: Offer, arguments: Json) -> None:
    sessions, named = call.service.sessions, arguments.get("workspace")
    several = len(call.service.workspaces.places) > 1
    if not several or not (session := named_session(call.service, call.origin.caller, arguments)):
        call.place = allowed.place(named)
        return
    call.place = allowed.place(sessions.seats[session].place)
    if named and allowed.place(named) is not call.place:
        raise Refusal(
            "INVALID_ARGUMENT", f"That session works in `{call.place.name}`. Leave out `workspace`."
        )


async def _consent(tool: Tool, args: Args, call: Call) -> None:
    lines = [f"Allow {tool.name}{f' in {call.place.name}' if call.place else ''}?"]
    for name, value in args.model_dump(exclude_unset=True).items():
        shown = repr(value)  # which spells out control and direction characters
        more = f" ... and {len(shown) - SHOWN_CHARS} characters NOT SHOWN" if len(shown) > SHOWN_CHARS else ""
        lines.append(f"{name}: {shown[:SHOWN_CHARS]}{more}")
    answer = await call.ask("\n".join(lines))
    if answer is None:
        raise Refusal(
            "APPROVAL_REQUIRED",
            f"Nothing ran: the operator's `ask` setting wants the person's consent to {tool.name}, and this client "
            "can't ask. Use a client with MCP elicitation.",
        )
    if not answer:
        raise Refusal(
            "DECLINED", f"Nothing ran: the person did not allow {tool.name}. Ask them how to go on."
        )
    _check_again(tool, call)


def _check_again(tool: Tool, call: Call) -> None:
    """After a wait for the person or for a clone, which may have taken minutes."""
    allowed = offer(call)
    call.place = call.place and allowed.place(call.place.name)
    allowed.check(tool, call.place)
