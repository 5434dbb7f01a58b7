"""Uses the cluster of $KUBECONFIG through the Kubernetes Python client, which ignores tls-server-name."""

import sys

from kubernetes import client, config, watch

config.load_kube_config()
core = client.CoreV1Api()
name = sys.argv[1]

core.create_namespaced_config_map("default", client.V1ConfigMap(metadata={"name": name}, data={"from": "python"}))
for event in watch.Watch().stream(core.list_namespaced_config_map, "default", field_selector="metadata.name=" + name):
    print(event["type"], event["object"].metadata.name, event["object"].data["from"])
    break
