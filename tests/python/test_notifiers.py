"""Notifiers, against a mail server and a web server on this machine."""

import base64
import email
import email.policy
import json
import shutil
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import pytest
from harness import free_port, require

import martetl
from python.conftest import KILL_ONCE


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        while line := self.rfile.readline():
            verb = line[:4].upper()
            if verb == b"STAR":
                self.wfile.write(b"220 go on\r\n")
                self.request = self.server.tls.wrap_socket(self.request, server_side=True)
                self.server.got.append("encrypted")
                self.setup()
                continue
            if verb == b"AUTH":
                self.server.got.append(base64.b64decode(line.split()[2]))
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.got.append(email.message_from_bytes(text, policy=email.policy.default))
            offer = b"250-STARTTLS\r\n" if hasattr(self.server, "tls") else b""
            replies = {b"EHLO": b"250-hello\r\n" + offer + b"250 AUTH PLAIN", b"AUTH": b"235 ok", b"QUIT": b"221 bye"}
            self.wfile.write(replies.get(verb, b"250 ok") + b"\r\n")


class Web(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(302 if "moved" in self.path else 200)
        self.send_header("Location", "/")
        self.end_headers()

    def log_message(self, *args):
        pass


def serving(handler):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        server.got, server.address = [], f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail():
    yield from serving(Mail)


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield from serving(Web)


def test_each_kind_hears_of_its_outcomes_and_of_no_row(cases, hooks, calls, mail, web):
    hooks("tell = calls.append")
    notifiers = f"""
        [notifiers]
        mail = {{ url = "smtp://etl:p%40ss@{mail.address}", to = ["a@example.org", "b@example.org"] }}
        slack = {{ url = "http://{web.address}/s", on = "both" }}
        teams = {{ url = "http://{web.address}/t", format = "teams", on = "success" }}
        code = {{ python = "hooks:tell", on = "both" }}
        [tables."<!channel>"]
        source = "src"
        from = "cases"
    """
    cases.config(notifiers)
    cases.run(dry_run=True)
    cases.run()
    slack, teams = web.got
    assert "run 2 SUCCEEDED" in slack["text"]
    assert "2 inserted" in slack["text"]
    [attachment] = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert "run 2 SUCCEEDED" in attachment["content"]["body"][0]["inlines"][0]["text"]
    assert not mail.got

    cases.source.sql("UPDATE cases SET name = 'Mrs Private'")
    cases.config(notifiers + 'compute = { n = "name::int" }')
    with pytest.raises(martetl.DatabaseError, match="Mrs Private"):
        cases.run()
    login, message = mail.got
    assert (login, message["To"]) == (b"\0etl\0p@ss", "a@example.org, b@example.org")
    assert message["Subject"] == "martetl project: run 3 FAILED"
    assert "Error: DatabaseError 22P02" in message.get_content()
    assert "Failed step: &lt;!channel&gt;" in web.got[2]["text"]
    assert [(notice.status, notice.published) for notice in calls] == [("SUCCEEDED", True), ("FAILED", False)]
    assert "Private" not in f"{web.got} {calls} {message.get_content()}"


def test_failing_notifiers_are_logged_and_change_nothing(project, hooks, web, caplog):
    hooks("def tell(notice): raise SystemExit(3)")
    project.config(f"""
        [notifiers]
        down = {{ url = "smtp://127.0.0.1:{free_port()}", to = "a@example.org", on = "both" }}
        moved = {{ url = "http://{web.address}/moved/s3cret", on = "both" }}
        code = {{ python = "hooks:tell", on = "both" }}
        missing = {{ python = "hooks:nothing", on = "both" }}
        good = {{ url = "http://{web.address}/good", on = "both" }}
    """)
    assert project.run().run.status == project.mart.value("SELECT status FROM mart.etl_run") == "SUCCEEDED"
    logged = [row for row in project.log() if row["phase"] == "notify"]
    assert [row["status"] for row in logged] == ["IGNORED"] * 4 + ["SUCCEEDED"]
    assert "notifiers.moved failed: cannot send to 127.0.0.1: HTTP Error 302" in caplog.text
    assert "s3cret" not in f"{logged} {caplog.text}"


def test_one_notice_for_all_attempts_even_without_a_mart(project, hooks, calls):
    hooks("tell = calls.append")
    notifier = '[notifiers.code]\npython = "hooks:tell"\non = "both"\n'
    project.mart.sql(KILL_ONCE)
    project.config(notifier + '[hooks]\nafter_reporting = "public.lose_connection"')
    project.run()
    project.file(
        "config/martetl.toml",
        f'[mart]\nurl = "postgresql://u:Zq9pass@127.0.0.1:{free_port()}/m"\nretries = 1\n{notifier}',
    )
    with pytest.raises(martetl.DatabaseError):
        project.run()
    assert [(notice.run_id, notice.status) for notice in calls] == [(2, "SUCCEEDED"), (None, "FAILED")]
    assert "cannot connect to mart" in calls[1].text


def test_a_retry_that_fails_after_a_publication_still_says_published(project, hooks, calls, cluster):
    calls.append(lambda: cluster.sql(f"ALTER DATABASE {project.mart.name} ALLOW_CONNECTIONS false"))
    hooks("""
        tell = calls.append
        class Work(martetl.Task):
            def load(self):
                calls[0]()
                self.connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")
    """)
    project.config(
        '[notifiers.code]\npython = "hooks:tell"\n[tasks.work]\npython = "hooks:Work"\nphase = "post_etl"',
        mart="retries = 1",
    )
    with pytest.raises(martetl.PostEtlError, match="cannot connect"):
        project.run()
    assert [(notice.status, notice.published) for notice in calls[1:]] == [("POST_ETL_FAILED", True)]


def test_mail_is_encrypted_only_to_a_certificate_that_is_trusted(project, mail, monkeypatch, caplog):
    pem = project.dir / "server.pem"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    openssl = require(shutil.which("openssl"), "openssl")
    subprocess.run([openssl, *options.split(), "-keyout", f"{pem}.key", "-out", pem], check=True, capture_output=True)
    mail.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    mail.tls.load_cert_chain(pem, f"{pem}.key")
    project.config(
        f'[notifiers.m]\nurl = "smtp://etl@{mail.address}"\npassword = "Zq7pw"\nto = "a@example.org"\non = "both"'
    )
    project.run()
    assert not mail.got
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    project.run()
    assert mail.got[:2] == ["encrypted", b"\0etl\0Zq7pw"]
    assert mail.got[2]["Subject"].endswith("run 2 SUCCEEDED")
