"""Asks a Countersign gateway for a refund, and waits for its outcome: refund.py TICKET CHARGE AMOUNT"""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any


def call(path: str, body: object = None) -> Any:
    request = urllib.request.Request(
        os.environ["COUNTERSIGN_URL"] + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
    )
    request.add_unredirected_header("Authorization", "Bearer " + os.environ["COUNTERSIGN_TOKEN"])
    try:
        with urllib.request.urlopen(request, timeout=90) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        sys.exit(f"HTTP {error.code}: {error.read().decode()}")


def main(ticket: str, charge: str, amount: str) -> int:
    args = {"charge": charge, "amount": amount, "currency": "USD"}
    # With the key, running this again returns the same request, and pays nothing twice.
    answer = call("/v1/requests", {"action": "stripe.refund", "args": args, "key": "ticket-" + ticket})
    while answer["status"] in ("pending", "running"):
        answer = call(f"/v1/requests/{answer['id']}?wait=60s")
    print(answer["id"], answer["status"], answer["message"])
    return 0 if answer["status"] == "done" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:4]) if len(sys.argv) == 4 else __doc__)
