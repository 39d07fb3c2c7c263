"""Runs one set-up on forked ranks, in the working folder: checked.py STACK RANKS OPTIONS."""

import importlib
import json
import os
import sys

import rank_server

if __name__ == "__main__":
    job = importlib.import_module(f"{sys.argv[1]}_job")
    for name in rank_server.IMPORTED_LATE.split():
        importlib.import_module(name)
    request = {"options": json.loads(sys.argv[3]), "ranks": int(sys.argv[2]), "earlier": None}
    status = rank_server.serve(job, request | {"folder": os.getcwd()})
    with open("log", errors="replace") as log:
        print(log.read())
    sys.exit(status)
