import json

from unpin.controller.handlers.lifecycle import credentials


async def test_kopf_logs_in_with_kubeconfig_even_in_a_pod(tmp_path, monkeypatch):
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "chosen"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "2")
    found = await credentials()
    assert found.server == "https://127.0.0.1:1"
    assert found.as_http_headers() == {"Authorization": "Bearer chosen"}
