"""What a person does in NetBox, through its API."""

import json
import urllib.request
from typing import Any

Row = dict[str, Any]


class Netbox:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        scheme = "Bearer" if token.startswith("nbt_") else "Token"
        self._headers = {"Authorization": f"{scheme} {token}", "Content-Type": "application/json"}

    def call(self, method: str, path: str, body: object = None) -> Row:
        data = None if body is None else json.dumps(body).encode()
        url = f"{self.url}/api/{path}"
        request = urllib.request.Request(url, data, self._headers, method=method)
        with urllib.request.urlopen(request) as response:
            answer: Row = json.load(response)
        return answer

    def make(self, path: str, **fields: object) -> int:
        return int(self.call("POST", f"dcim/{path}/", fields)["id"])

    def count(self, path: str) -> int:
        return int(self.call("GET", f"{path}&limit=1")["count"])

    def changes(self) -> int:
        return self.count("core/object-changes/?brief=1")
