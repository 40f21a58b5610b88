"""A stand-in for W&B's server on 127.0.0.1. It knows just enough to take a run and its files, and to resume it."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandInWandb(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []  # each request's path and body
        self.history = {}  # by run: its lines, by their place
        self.summary = {}
        self.failing = lambda path: False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def rounds(self):
        (lines,) = self.history.values()
        return [row["round"] for row in map(json.loads, lines.values()) if "score" in row]

    def answer(self, path, body):
        if path.endswith("/file_stream"):
            run, files = path.split("/")[-2], json.loads(body).get("files", {})
            if part := files.get("wandb-history.jsonl"):
                self.history.setdefault(run, {}).update(enumerate(part["content"], part["offset"]))
            if part := files.get("wandb-summary.json"):
                self.summary[run] = part["content"][-1]
        return {"data": self.data(**json.loads(body))} if path == "/graphql" else {}

    def data(self, query, variables=None, **_):
        if "upsertBucket" in query:
            project = {"id": "p", "name": "puppeteer", "entity": {"id": "e", "name": "team"}}
            return {"upsertBucket": {"bucket": {"id": "b", "name": variables["name"], "project": project}}}
        if "historyTail" in query and (lines := self.history.get(run := variables["name"])):
            bucket = {"name": run, "summaryMetrics": self.summary[run], "config": "{}", "wandbConfig": '{"t":1}'}
            bucket |= {"historyLineCount": len(lines), "historyTail": json.dumps([lines[max(lines)]])}
            return {"model": {"bucket": bucket | {"eventsLineCount": 0, "logLineCount": 0, "eventsTail": "[]"}}}
        if "createRunFiles" in query:
            files = [{"name": name, **self.upload(name)} for name in variables["files"]]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            return {"createArtifact": {"artifact": {"id": "a", "state": "PENDING", "artifactSequence": {}}}}
        if match := re.search("(create|update)ArtifactManifest", query):
            return {match[0]: {"artifactManifest": {"id": "m", "file": self.upload("manifest")}}}
        if "createArtifactFiles" in query:
            nodes = [
                self.upload(file["name"]) | {"artifact": {"id": "a"}} for file in variables["input"]["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if "viewer" in query:
            return {"viewer": {"id": "v", "entity": "team", "username": "user", "teams": {"edges": []}}}
        return {"project": None}

    def upload(self, name):
        return {"uploadUrl": f"{self.url}/upload/{name}", "uploadHeaders": []}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append((self.path, body))
        down = self.server.failing(self.path)
        reply = json.dumps({} if down else self.server.answer(self.path, body)).encode()
        self.send_response(503 if down else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
