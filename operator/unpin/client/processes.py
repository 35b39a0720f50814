"""Runs commands in an actor."""

import codecs
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Literal, Self

from unpin.api.console import CALL_CHUNK_BYTES, Channel, Exec, Options
from unpin.client.calls import Call, alongside, calling
from unpin.client.errors import CommandTimeout, Interrupted, UnpinError
from unpin.client.reference import Reference
from unpin.client.results import Output, Result

type Command = str | Sequence[str]

MAX_OUTPUT_BYTES = 64 << 20


def words_of(command: Command) -> tuple[str, ...]:
    words = ("/bin/sh", "-c", command) if isinstance(command, str) else tuple(command)
    if not words:
        raise ValueError("there is no command to run")
    return words


def as_bytes(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _options(env: Mapping[str, str], cwd: str, timeout: float | None) -> Options:
    if timeout is not None and not timeout > 0:
        raise ValueError("the timeout must be more than 0 seconds, or None for no limit")
    for name, value in env.items():
        if not (isinstance(value, str) and name and "=" not in name and "\0" not in name + value):
            raise ValueError(
                f"the variable {name!r} needs a name without '=', and a string without NUL as its value"
            )
    options = Options(variables=dict(env), directory=cwd, timeout=timeout)
    if len(options.model_dump_json().encode()) > CALL_CHUNK_BYTES:
        raise ValueError(f"a command's variables may have {CALL_CHUNK_BYTES >> 10} KiB in all")
    return options


class AsyncProcess:
    """A command that runs. Iterate over it for its output, as that comes."""

    def __init__(self, call: Call, has_input: bool) -> None:
        self._call = call
        self._has_input = has_input
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        if output := await self.read():
            return output
        raise StopAsyncIteration

    async def read(self) -> Output | None:
        """Return the next piece of output, or None once the command has ended."""
        if message := await self._call.receive():
            stream: Literal["stdout", "stderr"] = "stderr" if message[0] == Channel.STDERR else "stdout"
            return Output(stream, message[1], self._decoders[stream].decode(message[1]))
        self._call.exit_code()
        return None

    async def write(self, content: bytes | str) -> None:
        """Add to the command's input. As with a pipe, this waits if the command does not read."""
        if not self._has_input:
            raise ValueError(
                "the command's input is closed: stream it with stdin=True, and write before close_stdin"
            )
        await self._call.send(as_bytes(content))

    async def close_stdin(self) -> None:
        self._has_input = False
        await self._call.end_input()

    async def wait(self) -> int:
        """Drop the rest of the output, and return the exit code."""
        while await self._call.receive():
            pass
        return self._call.exit_code()


@asynccontextmanager
async def streaming(
    reference: Reference,
    command: Command,
    stdin: bool,
    env: Mapping[str, str] | None,
    cwd: str,
    timeout: float | None,
) -> AsyncIterator[AsyncProcess]:
    words = words_of(command)
    if any("\0" in word or not _is_utf8(word) for word in (*words, cwd)):
        raise ValueError("a command and its directory must be valid text, without NUL")
    options = _options(env or {}, cwd, timeout)
    async with calling(reference, Exec(command=words, stdin=stdin), options) as call:
        yield AsyncProcess(call, stdin)


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


async def communicate(
    process: AsyncProcess, stdin: bytes | str | None, max_output: int = MAX_OUTPUT_BYTES
) -> Result:
    """Give a command all its input, and collect its output until it ends."""
    outputs = {"stdout": bytearray(), "stderr": bytearray()}

    def result(exit_code: int) -> Result:
        return Result(exit_code, bytes(outputs["stdout"]), bytes(outputs["stderr"]))

    async def feed() -> None:
        if stdin is not None:
            await process.write(stdin)
            await process.close_stdin()

    async def collect() -> Result:
        async for output in process:
            outputs[output.stream] += output.data
            if sum(map(len, outputs.values())) > max_output:
                raise UnpinError(
                    f"the command printed more than {max_output:,} bytes: raise max_output, or stream it"
                )
        return result(await process.wait())

    try:
        return await alongside(collect(), feed())
    except (CommandTimeout, Interrupted) as error:
        error.result = result(128 + signal.SIGKILL)
        raise
