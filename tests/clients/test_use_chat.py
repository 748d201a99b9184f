import shutil
import subprocess

from tests.clients.remote_drivers import HERE, VERCEL
from tests.support.docs import examples
from tests.support.tools import node, npm


def test_the_manuals_route_keeps_one_thread_for_each_chat(instance_urls, model, tmp_path):
    (route,) = examples("clients.md", "js")
    (tmp_path / "route.mjs").write_text(route.replace("http://127.0.0.1:7071", instance_urls[0]))
    (tmp_path / "node_modules").symlink_to(npm(*VERCEL) / "node_modules")
    page = shutil.copy(HERE / "js" / "use_chat.mjs", tmp_path)
    *replies, approved, declined, last = subprocess.check_output([node(22), page], text=True).splitlines()
    assert replies == ["heard: tea", "heard: coffee", "heard: tea | milk"]
    assert (approved.startswith("results: refunded A1"), "refunded" in declined) == (True, False)
    assert (last.startswith("heard: tea | milk | /call"), last.count("|")) == (True, 4)
    assert len(model.requests[-1].texts("tool")) == 2
