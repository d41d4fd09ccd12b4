"""Ways for a proxy to answer badly."""

import dataclasses
import gzip
import time

from support.proxy import Reply


def status(number, code="Injected", **headers):
    body = f"<Error><Code>{code}</Code><Message>{code}, says the proxy</Message></Error>"
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: Reply(number, body.encode(), named)


def redirect(place, number=307):
    """`place` gives the new URL from the request."""
    return lambda request: Reply(number, headers={"location": place(request)})


def no_answer(ending):
    return lambda request: Reply(0, ending=ending)


def half_a_body(ending):
    def fault(request):
        reply = request.forward()
        return dataclasses.replace(reply, limit=len(reply.body) // 2, ending=ending)

    return fault


def trickle(request):
    return dataclasses.replace(request.forward(), pause=0.05)


def throttle(link):
    return lambda request: dataclasses.replace(request.forward(), link=link)


def hold(request):
    """Answers properly once the fault is lifted."""
    request.lifted.wait()
    return request.forward()


def delay(seconds):
    def fault(request):
        time.sleep(seconds)
        return request.forward()

    return fault


def reply_headers(**changes):
    """A header that is changed to None is left out."""
    def fault(request):
        reply = request.forward()
        reply.headers |= {name.replace("_", "-"): value for name, value in changes.items()}
        return reply

    return fault


def rewrite(change):
    def fault(request):
        reply = request.forward()
        return with_body(reply, change(reply.body))

    return fault


def with_body(reply, body):
    reply.body = body
    reply.headers["content-length"] = len(body)
    return reply


def moved_range(first, last):
    """Answers truthfully for a range whose ends lie that many bytes further on."""
    def fault(request):
        span = request.span
        return request.forward(range=f"bytes={span[0] + first}-{span[-1] + last}")

    return fault


def compressed(request):
    reply = request.forward()
    reply.headers["content-encoding"] = "gzip"
    return with_body(reply, gzip.compress(reply.body))
