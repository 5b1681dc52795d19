"""Stands in for a kubelet: runs the binary with what the API server says that a pod has."""

import re
from base64 import b64decode
from uuid import uuid4

from harness import web
from harness.gateway import Gateway
from harness.processes import reserve_port


class Pod(Gateway):
    """Its mounts are folders and its ports are free ones, so both are rewritten wherever named."""

    def __init__(self, stack, namespace, pod):
        super().__init__(stack, {})
        self.file.unlink()
        self.namespace, self.spec = namespace, pod["spec"]
        [self.container] = self.spec["containers"]
        ports = self.container["ports"]
        self.ports = {port["name"]: reserve_port(stack) for port in ports}
        self.places = {
            f"0.0.0.0:{port['containerPort']}": f"127.0.0.1:{self.ports[port['name']]}"
            for port in ports
        }
        for mount in self.container["volumeMounts"]:
            assert "subPath" not in mount, "a kubelet would never update it"
            (self.folder / mount["name"]).mkdir()
            self.places[f"{mount['mountPath']}/"] = f"{self.folder / mount['name']}/"
        for source in self.container["envFrom"]:
            self.environment |= self.secret(source["secretRef"]["name"])
        self.environment |= {e["name"]: self.rewrite(e["value"]) for e in self.container["env"]}
        self.update_volumes()

    def rewrite(self, text):
        return re.sub("|".join(map(re.escape, self.places)), lambda m: self.places[m[0]], text)

    def secret(self, name):
        data = self.namespace.get("secrets", name)["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    def update_volumes(self):
        for volume in self.spec["volumes"]:
            if source := volume.get("configMap"):
                data = self.namespace.get("configmaps", source["name"])["data"]
                self.project(volume, {name: self.rewrite(text) for name, text in data.items()})
            elif source := volume.get("secret"):
                data = self.secret(source["secretName"])
                self.project(volume, {item["path"]: data[item["key"]] for item in source["items"]})

    def project(self, volume, files):
        """Each file is a link through `..data`, which is swapped in one step."""
        folder = self.folder / volume["name"]
        (version := folder / f"..{uuid4()}").mkdir()
        for name, text in files.items():
            (version / name).write_text(text)
        (folder / "..new").symlink_to(version.name)
        (folder / "..new").replace(folder / "..data")
        for name in files:
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")

    def boot(self):
        return self.start(self.container["args"])

    def get(self, port, path, key=None):
        return web.request(f"http://127.0.0.1:{self.ports[port]}", "GET", path, key)

    def probes(self):
        asked = [
            self.container[f"{k}Probe"]["httpGet"] for k in ("startup", "liveness", "readiness")
        ]
        return [self.get(probe["port"], probe["path"]).status for probe in asked]
