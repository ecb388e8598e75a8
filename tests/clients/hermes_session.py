"""Runs in Hermes' environment: loads the provider as Hermes does, then obeys a JSON line at a time."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from agent.memory_manager import MemoryManager
from hermes_cli.config import load_config
from plugins.memory import load_memory_provider

provider = load_memory_provider(load_config()["memory"]["provider"])
assert provider and provider.is_available()
manager = MemoryManager()
manager.add_provider(provider)
manager.initialize_all("first", platform="cli")

with ThreadPoolExecutor(8) as threads:
    for line in sys.stdin:
        calls = [
            threads.submit(getattr(manager, method), *arguments) for method, *arguments in json.loads(line)
        ]
        print(json.dumps([call.result() for call in calls]), flush=True)
manager.shutdown_all()
