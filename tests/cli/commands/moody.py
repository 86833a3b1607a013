"""An --exec command that needs no library. It does index_select, and misbehaves at n = 2.

Usage: moody.py BEHAVIOUR. It notes its starts and requests in the working folder.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "scripts"))
from halfcheck_exec import RawTensor, read_tensors, write_out

BEHAVIOUR = sys.argv[1]


def note(name, line):
    with open(name, "a") as file:
        print(line, file=file)


def select(request):
    inputs = read_tensors(request["input"])
    x, indices = inputs["x"], inputs["indices"]
    note("index_dtypes", indices.dtype)
    width = len(x.data) // x.shape[0]
    rows = memoryview(indices.data).cast("q" if indices.dtype == "int64" else "i")
    data = b"".join(x.data[row * width : (row + 1) * width] for row in rows)
    return RawTensor(x.dtype, request["out"]["shape"], data)


def misbehave(out, output):
    """Returns the answer, if it comes to one."""
    print("a clue on stdout", flush=True)
    print("a clue on stderr \x1b[2J", file=sys.stderr, flush=True)
    match BEHAVIOUR:
        case "crash":
            os.kill(os.getpid(), 9)
        case "exit":
            sys.exit(0)
        case "hang":
            note("sleepers", subprocess.Popen(["sleep", "600"]).pid)
            time.sleep(600)
        case "no_status":
            return {"result": "ok"}
        case "error" | "unsupported":
            return {"status": BEHAVIOUR, "message": "not today"}
        case "stale_file":
            write_out(previous_output, out)
        case "corrupt_file":
            write_out(output, out)
            os.truncate(output, os.path.getsize(output) - 1)
        case "pipe_for_file":
            os.mkfifo(output)
        case "wrong_name":
            write_out(output, out)
            Path(output).write_bytes(Path(output).read_bytes().replace(b'"out"', b'"res"'))
        case "wrong_shape":
            write_out(output, RawTensor(out.dtype, out.shape[::-1], out.data))
        case "wrong_dtype":
            write_out(output, RawTensor("bfloat16", out.shape, out.data))
    return {"status": "ok"}


note("starts", os.getpid())
previous_output = "none.safetensors"
for line in sys.stdin:
    note("requests", line.strip())
    request = json.loads(line)
    answer = {"status": "ok", "framework": "Moody", "version": 1.5, "device": "abacus"}
    if request["op"] != "index_select":
        answer = {"status": "error", "message": "only index_select"}
    elif request["out"]["shape"][0] == 2 and BEHAVIOUR != "sound":
        answer = misbehave(select(request), request["output"])
    else:
        write_out(request["output"], select(request))
        sys.stdout.buffer.write(b'\n\xff text\n[1]\n{"loss": 1}\n{"status": "compiling"}\n')
    previous_output = request["output"]
    print(json.dumps(answer), end="\r\n", flush=True)
note("farewells", "bye")
