"""Sets a sandbox up once, tries three ideas in three forks of it, and keeps the best."""

from concurrent.futures import ThreadPoolExecutor

from unpin.client import Actor, Client


def attempt(fork: Actor, level: int) -> int:
    result = fork.run(["python", "compress.py", str(level)], cwd="project", timeout=60, check=True)
    return int(result.stdout)


with Client() as unpin, ThreadPoolExecutor() as threads:
    box = unpin.create(pool="sandboxes", state="Auto", expire_after="1d")
    box.files.upload("project", "project")
    box.run("pip install --user -r requirements.txt", cwd="project", timeout=300, check=True)

    forks = box.forks(3)
    box.delete()
    sizes = dict(zip(forks, threads.map(attempt, forks, (1, 15, 5)), strict=True))
    best, *others = sorted(forks, key=sizes.__getitem__)
    for fork in others:
        fork.delete()

    best.files.download("project/result.zst", "result.zst")
    print(f"{best.name} wins with {sizes[best]} bytes, of {sorted(sizes.values())}")
