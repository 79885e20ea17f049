"""Stands in for Pathways' servers, inside a pod: it checks its flags and variables, and serves its port."""

import os
import re
import signal
import socket
import socketserver
import sys
import threading
import time

SLICE = r"tpu(v4|v5e?|v6e|7x)(1t)?:\d+x\d+(x\d+)?"
ADDRESS = r"[a-z0-9.-]+:\d+"
FLAGS = {
    "server_port": r"\d+",
    "gcs_scratch_location": r"gs://\S+",
    "node_type": "resource_manager",
    "instance_count": r"\d+",
    "instance_type": SLICE,
    "resource_manager_address": ADDRESS,
    "virtual_slices": rf"{SLICE}(,{SLICE})*",
    "num_elastic_slices": r"\d+",
}

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
flags = dict(each.removeprefix("--").split("=", 1) for each in sys.argv[1:] if not each.startswith("--xla_"))
for name, value in flags.items():
    if not re.fullmatch(FLAGS.get(name, "(?!)"), value):
        sys.exit(f"Unknown or malformed flag --{name}={value}")
needed = {"instance_count", "instance_type"} if "node_type" in flags else {"resource_manager_address"}
if missing := (needed | {"server_port", "gcs_scratch_location"}) - flags.keys():
    sys.exit(f"Missing flags: {missing}")
if flags["server_port"] == "29005" and int(os.environ["MEGASCALE_SLICE_ID"]) >= int(os.environ["MEGASCALE_NUM_SLICES"]):
    sys.exit("This slice is not one of the job's.")


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            if data.startswith(b"PRI * HTTP/2"):
                return print("A gRPC client called.", flush=True)
            if data == b"crash":
                print("Check failed: the slice is unhealthy", flush=True)
                os._exit(134)
            self.request.sendall(data)
        return None


def place_slices():
    for number, _ in enumerate(flags["virtual_slices"].split(",")):
        while not os.path.exists(f"/tmp/free-{number}"):
            time.sleep(0.1)
        print(f"Transition slice {number}: UNPLACED -> PLACED", flush=True)


if "virtual_slices" in flags:
    threading.Thread(target=place_slices, daemon=True).start()
elif "resource_manager_address" in flags:
    while True:
        try:
            socket.create_connection(flags["resource_manager_address"].split(":"), 2).close()
            break
        except OSError:
            time.sleep(0.2)
socketserver.ThreadingTCPServer(("", int(flags["server_port"])), Echo).serve_forever()
