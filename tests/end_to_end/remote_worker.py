"""A worker for BuildGrid, which comes without one. It runs each action in a new folder that holds
only the action's inputs, with only the action's variables.

usage: remote_worker.py ADDRESS, with the Python that has BuildGrid
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as execution
from buildgrid._protos.google.devtools.remoteworkers.v1test2 import bots_pb2, bots_pb2_grpc
from buildgrid.server.client.cas import download, upload


def execute(channel, action, folder):
    with download(channel) as storage:
        command = storage.get_message(action.command_digest, execution.Command())
        storage.download_directory(action.input_root_digest, str(folder))
    folder /= command.working_directory
    outputs = command.output_paths or command.output_files
    for path in outputs:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    variables = {variable.name: variable.value for variable in command.environment_variables}
    done = subprocess.run(list(command.arguments), cwd=folder, env=variables, capture_output=True)
    result = execution.ActionResult(exit_code=done.returncode)
    with upload(channel) as storage:
        result.stderr_digest.CopyFrom(storage.put_blob(io.BytesIO(done.stdout + done.stderr)))
        for path in filter(lambda path: (folder / path).exists(), outputs):
            digest = storage.upload_file(str(folder / path))
            is_executable = os.access(folder / path, os.X_OK)
            result.output_files.add(path=path, digest=digest, is_executable=is_executable)
    return result


def main():
    channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
    bots = bots_pb2_grpc.BotsStub(channel)
    session = bots_pb2.BotSession(bot_id="worker", status=bots_pb2.OK)
    request = bots_pb2.CreateBotSessionRequest(bot_session=session)
    session = bots.CreateBotSession(request, wait_for_ready=True, timeout=60)
    print("ready", flush=True)
    while True:
        for lease in session.leases:
            if lease.state in (bots_pb2.PENDING, bots_pb2.ACTIVE):
                lease.payload.Unpack(action := execution.Action())
                with tempfile.TemporaryDirectory() as folder:
                    lease.result.Pack(execute(channel, action, Path(folder)))
                lease.state = bots_pb2.COMPLETED
        request = bots_pb2.UpdateBotSessionRequest(name=session.name, bot_session=session)
        session = bots.UpdateBotSession(request)  # the server answers when it has work


if __name__ == "__main__":
    main()
