"""The AWS Lambda entry point."""

import asyncio
import base64
import gzip
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.typing import LambdaContext
from mangum import Mangum
from mangum.types import ASGI
from starlette.types import ASGIApp, Receive, Scope, Send

from agentfn import AgentfnError, Host, SetupError
from agentfn_serve.cloud import cloud_app
from agentfn_serve.process import usable_seconds, widen_thread_pool

Payload = dict[str, Any]

_PAYLOAD_BYTES = 6 * 1024 * 1024
_TIMER_SECONDS = 50


def lambda_handler(host: Host) -> Callable[[Payload, LambdaContext], Payload]:
    """A handler for HTTP requests, for SQS batches of background turns, and for a schedule."""
    # agentfn's own loggers are this one's children, so their lines become JSON with the request's id.
    logger = Logger(service="agentfn")
    # One loop for the instance's life, because open connections belong to it.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    widen_thread_pool(loop)
    mangum = Mangum(_behind_gateway(cloud_app(host, "aws")), lifespan="off")

    def handler(event: Payload, context: LambdaContext) -> Payload:
        # Mangum takes the thread's current loop, which any `asyncio.run` in the user's code unsets.
        asyncio.set_event_loop(loop)
        match event:
            case {"requestContext": _}:
                response = _within_limit(mangum(event, context), event)  # type: ignore[arg-type]
                if response["headers"].get("content-type", "").startswith("text/event-stream"):
                    response["headers"]["x-agentfn-buffered"] = "true"  # Tells `agentfn doctor` that no proxy did it.
                logger.info("Answered a request", status=response["statusCode"])
                return response
            case {"Records": [{"eventSource": "aws:sqs"}, *_]}:
                return _work(host, event, context, loop, logger)
            case {"detail-type": "Scheduled Event"}:
                loop.run_until_complete(host.maintain(min(_TIMER_SECONDS, _seconds_left(context))))
                return {}
        raise SetupError("This function takes HTTP requests, SQS batches and scheduled events. Check its triggers.")

    # An event holds the caller's token and prompt, so it is not logged, whatever Powertools' variables say.
    return logger.inject_lambda_context(handler, log_event=False)


def _seconds_left(context: LambdaContext) -> float:
    return usable_seconds(context.get_remaining_time_in_millis() / 1000)


def _work(
    host: Host, event: Payload, context: LambdaContext, loop: asyncio.AbstractEventLoop, logger: Logger
) -> Payload:
    """Runs a batch's turns side by side, and reports the messages that must be delivered again."""
    from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
    from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

    # The asynchronous processor would choose a loop of its own, so the turns start here.
    turns = {
        record["messageId"]: loop.create_task(host.work(record["body"], seconds_left=_seconds_left(context)))
        for record in event["Records"]
    }

    def finish(record: SQSRecord) -> None:
        try:
            loop.run_until_complete(turns[record.message_id])
        except Exception as error:
            # Any other error's text may quote a prompt.
            reason = str(error) if isinstance(error, AgentfnError | SetupError) else type(error).__name__
            logger.warning("A message will be delivered again", message_id=record.message_id, reason=reason)
            raise

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    return dict(process_partial_response(event, finish, processor, context))


def _behind_gateway(app: ASGIApp) -> ASGI:
    async def adapted(scope: Scope, receive: Receive, send: Send) -> None:
        scope["root_path"], path = _split_path(scope["aws.event"], scope["path"])
        scope["path"] = scope["root_path"] + path
        scope["headers"] = [(name, value) for name, value in scope["headers"]]  # Mangum's pairs are lists.
        scope["agentfn.seconds_left"] = _seconds_left(scope["aws.context"])
        await app(scope, receive, send)

    return adapted


def _split_path(event: Payload, path: str) -> tuple[str, str]:
    """The stage or base path that the gateway puts before the app's routes, and the rest."""
    request = event["requestContext"]
    if "resource" in event and "version" not in event:
        # A REST API leaves its stage out of the path, and a custom domain's base path in.
        if event["resource"] == "/{proxy+}":
            path = "/" + unquote(event["pathParameters"]["proxy"])
        elif event["resource"] == "/":
            path = "/"
        asked, rest = unquote(request.get("path", "")).rstrip("/"), path.rstrip("/")
        return asked.removesuffix(rest) if asked.endswith(rest) else "", path
    stage = f"/{request.get('stage', '$default')}"
    if f"{path}/".startswith(f"{stage}/"):
        return stage, path.removeprefix(stage) or "/"
    return "", path


def _within_limit(response: Payload, event: Payload) -> Payload:
    """Lambda turns an oversized response into a bare 500, on which clients would run the turn again."""
    if _fits(response):
        return response
    headers = {name: value for name, value in response["headers"].items() if name != "content-length"}
    # Only payload format 2.0 passes a binary body on with no further set-up.
    if event.get("version") == "2.0" and "gzip" in event["headers"].get("accept-encoding", ""):
        body = base64.b64decode(response["body"]) if response["isBase64Encoded"] else response["body"].encode()
        compressed = {
            **response,
            "headers": {**headers, "content-encoding": "gzip"},
            "body": base64.b64encode(gzip.compress(body, 6)).decode(),
            "isBase64Encoded": True,
        }
        if _fits(compressed):
            return compressed
    message = (
        "The request was carried out, but its response is over Lambda's limit of 6 MB. "
        "Ask for less at a time, or serve this app through the Lambda Web Adapter, which streams."
    )
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": "response_too_large"}
    return {
        **response,
        "statusCode": 413,
        "headers": {**headers, "content-type": "application/json", "x-should-retry": "false"},
        "body": json.dumps({"error": error}),
        "isBase64Encoded": False,
    }


def _fits(response: Payload) -> bool:
    return len(json.dumps(response)) <= _PAYLOAD_BYTES
