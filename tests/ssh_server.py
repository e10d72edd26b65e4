"""A real `sshd` on loopback with its own keys and settings, behind a relay that counts bytes and can be cut."""

import os
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin:/usr/local/sbin")
_SERVER = """
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
StrictModes no
UsePAM no
PasswordAuthentication no
PermitUserRC no
ForceCommand env -i HOME={home} PATH={path} /bin/sh -c "cd; echo Welcome; $SSH_ORIGINAL_COMMAND"
"""
_CLIENT = """
Host jetson
    HostName 127.0.0.1
    Port {port}
    IdentityFile {folder}/user
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    BatchMode yes
"""


class Server:
    """`ssh jetson` reaches it where `env` is set. Each connection gets an `sshd -i`, as under inetd."""

    def __init__(self, folder, python, listener):
        self.folder, self.home, self.received = folder, folder / "home", 0
        self._listener, self._sockets, self._daemons = listener, [], []
        self.home.mkdir()
        for name in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        (folder / "server").write_text(_SERVER.format(folder=folder, home=self.home, path=Path(python).parent))
        (folder / "client").write_text(_CLIENT.format(folder=folder, port=listener.getsockname()[1]))
        self.trust("host")
        (folder / "bin").mkdir()
        own = shlex.join([shutil.which("ssh"), "-F", str(folder / "client")])
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {own} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.env = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def trust(self, key):
        port = self._listener.getsockname()[1]
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(self.folder / f'{key}.pub').read_text()}")

    def processes(self):
        """Those that logins started, even where their parents are gone."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.home):
                    found.append(process)
        return found

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()

    def _accept(self):
        with suppress(OSError), (self.folder / "log").open("ab") as log:
            while True:
                client, (ours, theirs) = self._listener.accept()[0], socket.socketpair()
                with theirs:
                    command = [SSHD, "-i", "-e", "-f", self.folder / "server"]
                    self._daemons.append(subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=log))
                self._sockets += [client, ours]
                for ends in ((client, ours, True), (ours, client, False)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, counted):
        with suppress(OSError):
            while data := source.recv(2**16):
                if counted:
                    self.received += len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@contextmanager
def ssh_server(folder, python):
    with ExitStack() as stack:
        server = Server(folder, python, stack.enter_context(socket.create_server(("127.0.0.1", 0))))
        stack.callback(server.stop)
        yield server
